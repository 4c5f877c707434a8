import pytest
import toy

from cropsweep.cluster import execute
from cropsweep.reporting import report, results


@pytest.fixture(autouse=True)
def trained(monkeypatch):
    """Runs trials in this process and skips the report's page. Holds the settings of each one begun."""
    begun, carry_out = [], execute.carry_out

    def recording(order, *rest):
        begun.append(order.settings)
        carry_out(order, *rest)

    monkeypatch.setattr(execute, "carry_out", recording)
    toy.without_ray(monkeypatch)
    monkeypatch.setattr(report, "write_report", results.write_results)
    return begun
