"""The node agent: it makes the mounts that workload files ask for, and takes away the rest.

Each pass of `loop` gathers a `world.World` from the workload files, the kernel's mount table,
sysfs and the `ledger`. The pure `plan` turns that into steps, and into a reason for every mount.
Each step runs in a thread of its own (`host_steps`, `service_steps`), one at a time in each
lane, so a hung disk or a slow service holds up only what depends on it. No step knows what came
before it, which is why a restart needs no code of its own.

A volume's life, where each arrow can be interrupted:

    record -> attach -> report -> probe -> (format) -> report its filesystem -> mount -> bind
    unbind -> unmount -> prove free, erase `mountable` -> report -> detach -> forget
"""
