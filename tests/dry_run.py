"""Build each job for Dataflow, and print what it holds and what it tried to reach."""

import json
import sys

TRIED = []
sys.addaudithook(
    lambda event, arguments: (
        (
            event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname")
            or (event == "subprocess.Popen" and "gcloud" in str(arguments))
        )
        and TRIED.append(f"{event} {arguments}")
    )
)


def described(pipeline):
    parts = pipeline.components
    steps = [step for step in parts.transforms.values() if not step.subtransforms]
    makers = {output: step for step in steps for output in step.outputs.values()}

    def fused_before(step):
        """The names of the steps between it and the last grouping."""
        above = [makers[name] for name in step.inputs.values()]
        fused = [x for x in above if "group_by_key" not in x.spec.urn]
        return [name for x in fused for name in (x.unique_name, *fused_before(x))]

    hints = {name: list(x.resource_hints.items()) for name, x in parts.environments.items()}
    return {
        "gpu": {
            step.unique_name: value.decode()
            for step in steps
            for urn, value in hints.get(step.environment_id, ())
            if "accelerator" in urn
        },
        "fused_before": {step.unique_name: fused_before(step) for step in steps},
        "environments": [str(one) for one in parts.environments.values()],
    }


def main(words):
    from egoveil.manifests.dataset import Dataset
    from egoveil.pipelines.features_graph import features_graph
    from egoveil.pipelines.launch import DryRun, open_runner
    from egoveil.pipelines.release_graph import release_graph
    from egoveil.pipelines.run_graph import run_graph

    dataset, jobs = Dataset("s3://private/study"), {}
    for name, graph, argument, more in (
        ("run", run_graph, True, []),
        ("run on processors", run_graph, False, []),
        ("features", features_graph, True, ["--resource_hint=accelerator=type:nvidia-tesla-t4"]),
        ("release", release_graph, None, [words[0]]),
    ):
        try:
            with open_runner([dataset.root], [], beam_options=[*words[1:], *more]) as runner:
                runner.execute(dataset, graph, range(100_000), dataset, argument)
        except DryRun as ended:
            jobs[name] = described(ended.pipeline) | {"bytes": ended.pipeline.ByteSize()}
    experiments = runner.service.options.get_all_options()["experiments"]
    print(json.dumps({"jobs": jobs, "tried": TRIED, "experiments": experiments}))


if __name__ == "__main__":
    main(sys.argv[1:])
