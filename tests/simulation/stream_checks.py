"""What must be true of tasks' streams. Each simulated attempt emits the numbers from 0."""

from orbit.domain.streams import page_id
from orbit.store.tables import CHUNKS, STREAMS, TASKS


def after_batch(witness, changes):
    succeeded = {after.id for _, after in changes[TASKS] if after.attempt and after.attempt.state == "SUCCEEDED"}
    changed = {after.id for _, after in changes[TASKS]}
    for task_id in sorted(succeeded | {after.id for _, after in changes[STREAMS] if after.id in witness.tasks}):
        task, chunks = witness.tasks[task_id], chunks_of(witness, task_id)
        witness.require(task.completed_at is None or task_id in changed, "a stream ends with its work", task)
        seen = [(chunk.emitter.generation, int(chunk.value)) for chunk in chunks]
        generations = [generation for generation, _ in seen]
        expected = [(each, number) for each in sorted(set(generations)) for number in range(generations.count(each))]
        witness.require(seen == expected, "a stream has each chunk once, in order", task, seen)
        if task_id in succeeded and task.decision is None:
            has_all = generations.count(task.attempt.generation) == witness.emitted[task.attempt.token]
            witness.require(has_all, "a stream that ends has all its chunks", task, seen)


def chunks_of(witness, stream_id):
    chunks, stream = [], witness.committed[STREAMS].get(stream_id)
    while stream and len(chunks) < stream.in_pages:
        chunks += witness.committed[CHUNKS][page_id(stream_id, len(chunks))].chunks
    return [*chunks, *stream.recent] if stream else []
