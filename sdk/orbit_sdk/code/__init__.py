"""Workflows that are `async def` functions. `orbit_sdk.wire.code` has the protocol and its words.

`run` is what the function is given. `execution` runs it on a `loop` of its own, and checks it against its history.
`turns` chooses which news it sees next, and `drives` keeps executions between a worker's turns.
"""
