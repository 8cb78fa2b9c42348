"""A figure that has a limit is shown beside the usual ones."""

from autotune.files.study_file import Conditions
from autotune.measurement import Latency, Measurement
from autotune.report.wording import metric_rows


def test_a_limited_figure_gets_a_row_in_its_place():
    sides = [Measurement(2, 2000, 1000, 1000, Latency(31, 32, 33, 34, 35))]
    limited = Conditions(slo="p90=50ms,mean=40ms").slo.limits()

    def times(rows):
        return [(label, float(figure)) for label, figure in rows if label.endswith(" ms")]

    assert times(metric_rows(sides)) == [("p50 ms", 32), ("p99 ms", 35)]
    shown = times(metric_rows(sides, limited=limited))
    assert shown == [("Mean ms", 31), ("p50 ms", 32), ("p90 ms", 33), ("p99 ms", 35)]
