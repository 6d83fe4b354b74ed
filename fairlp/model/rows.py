from fairlp.model.goals import Goal as Rows, loss_goal as loss_rows  # noqa  TEMP
from fairlp.model.measures import measure_ratio  # noqa
