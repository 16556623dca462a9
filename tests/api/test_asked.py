from mcsim.api.asked import asked
from mcsim.scenario import read_scenario

from support.own_code import scenario


def test_metrics_that_only_an_earlier_scenario_listed_are_left_out(run):
    def square(result):
        return result**2

    run(scenario(metrics=[square, "seconds"]))
    stored = run(scenario())["s"].to_dataset()
    part = asked(read_scenario(scenario()).studies[0], stored)
    assert stored.data_vars.keys() - part.data_vars.keys() == {"square", "seconds"} and "estimate" in part
