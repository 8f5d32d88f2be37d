"""Waiting for a Job to be suspended, resumed or finished, and the proof that it has counted no failure."""

from gatekeeper import names


def marker(job):
    return job["metadata"].get("annotations", {}).get(names.SUSPENDED)


async def until_held(team, name, kind="Job"):
    """Wait until we hold the Job, and its pods have gone."""

    async def held():
        job = await team.get(kind, name)
        flag = job["spec"].get("runPolicy", {}).get("suspend") or job["spec"].get("suspend")
        return flag and marker(job) in ("true", "again") and not await team.pods(f"app={name}") and job

    return await team.cluster.until(held, f"{kind} {name} to be suspended")


async def job_event(team, name, reason):
    async def found():
        events = await team.cluster.list("Event", team.namespace, fields=f"involvedObject.name={name},reason={reason}")
        return next((each for each in events if each["source"].get("component") == names.PRODUCT), None)

    return await team.cluster.until(found, f"a {reason} event on {name}")


async def run_to_its_end(team, name, pods):
    """Wait for the Job's pods to run, end them, and see that the Job completes with no failure counted."""
    running = await team.expect(running=pods, selector=f"app={name}", settle=0)
    await team.finish(*running["running"])

    async def complete():
        status = (await team.get("Job", name))["status"]
        return any(each["type"] == "Complete" for each in status.get("conditions", ())) and status

    assert not (await team.cluster.until(complete, f"Job {name} to complete")).get("failed")
    assert marker(await team.get("Job", name)) is None
