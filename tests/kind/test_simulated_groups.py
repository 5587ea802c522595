"""On kind, the groups that a test disrupts are simulated beside the real ones."""

from builders import apply, daemon_set, deployment, expect
from project import REPOSITORY

IDLE = {"example.test/app": {"build": str(REPOSITORY / "scenarios/stand-in/operand")}}
REAL = {"name": "only", "role": "control-plane", "taints": []}
NOT_READY, UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"


def test_nodes_with_a_life_are_simulated_and_the_result_says_why(project, backend_options):
    starting = {"name": "starting", "taints": [f"{NOT_READY}:NoSchedule"]}
    brief = [{"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]
    project.scenario(
        "life",
        {"nodes": {"select": "only", "cordon": True}},
        apply(deployment("app", tolerations=brief), daemon_set("agent")),
        expect(pods="deployment/app", nodes="doomed", pinned=False),
        {"nodes": {"select": "only", "cordon": False}},
        {"nodes": {"select": "doomed", "ready": False}},
        expect(pods="deployment/app", nodes="only", pinned=False),
        {"nodes": {"add": {"name": "late"}}},
        {"nodes": {"select": "doomed", "remove": True}},
        expect(pods="daemonset/agent", count=2, everyNode=["only", "late"]),
        expect(object="node/starting-0", matches={"spec": {"taints": [{"key": NOT_READY, "effect": "NoExecute"}]}}),
        cluster={"nodes": [REAL, {"name": "doomed"}, starting]},
        images=IDLE,
    )
    project.write(
        "test_unforeseen.py",
        f"""
        import pytest
        from pytest_opregress import HarnessError

        @pytest.mark.operator_cluster(nodes=[{REAL}, dict(name="spare", simulated=True)])
        def test_only_a_simulated_node_can_be_silenced(operator_cluster):
            with pytest.raises(HarnessError, match="set `simulated` to true in the node group only"):
                operator_cluster.nodes(["spare", "only"], ready=False)
            operator_cluster.expect_object("node/spare-0", dict(spec=dict(taints=None)))
            operator_cluster.nodes("spare", ready=False)
        """,
    )
    outcome = project.run(*backend_options)
    outcome.assert_outcomes(passed=2)
    assert outcome.text.count("creating the kind cluster") == 1
    assert outcome.results["life", "default"]["simulated"][:3] == [
        "the nodes of group doomed: a step makes nodes stop answering",
        f"the nodes of group starting: a real kubelet would clear the condition of {NOT_READY}",
        "the nodes of group late: a step adds them",
    ]
