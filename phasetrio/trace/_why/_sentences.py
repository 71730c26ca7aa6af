"""Every reason that `why` can give. The table that it stands in is its verdict.

A reason from `RACES` is given only once a swap has been found.
"""

RULES = {
    "scheduled": "#{a} scheduled it{via}, and nothing interrupts a running callback",
    "started": "#{a} started {whom}",
    "woke": "#{a} woke {whom}",
    "went_on": "#{a}'s task went on to {child}, which led to it",
    "joined": "#{a} was inside a nursery or scope, whose block had to end before {child}",
    "provided": "#{a} set the event, or used the channel, that {child} would otherwise have "
    "waited on",
    "started_by_main": "a task that the main script starts takes its first step before any phase",
    "same_task": "they are steps of one task, which run in order",
    "same_handle": "they are runs of one handle, which never overlap",
    "runs_in_turn": "their thread finished one trio run before it began the other",
    "main": "the main script runs to its first checkpoint before anything else",
    "waited_for": "#{b} had to wait for {child}, which led to it",
    "lock": "#{a}'s task held a lock that {child} was waiting for",
    "flushed": "a task's jobs are flushed at its checkpoint, before it queued #{b}",
    "drain_first": "{queue} are drained before any task takes its next step",
    "runnable_first": "a task that is runnable when an immediate is set steps before it runs",
    "awaited_drain": "#{b} was waiting for the drain to finish",
    "job_order": "it was queued first, and {queue} run first in, first out",
    "ticks_first": "the drain runs all ticks before any microtask",
    "microtasks_finish": "once microtasks have begun, they all run before the next tick",
    "drained": "{queue} are drained before the loop runs its next callback",
    "phase_fifo": "it was queued first, and the {first} phase is first in, first out",
    "phase_order": "the {first} phase comes before the {second} phase in each iteration",
    "phase_round": "after the {queued_in} phase, where it was queued, the loop reaches the "
    "{first} phase before it comes round to the {second} phase",
    "startup": "the loop waits for a timer that is due within `startup` before it begins, "
    "and the timers phase comes first",
    "one_list": "it was set first, and timers of {delay} share one list",
    "shorter": "it was set first and with a shorter delay, so due first",
    "shorter_than_chain": "it was set before {child}, and its delay is shorter than the delays "
    "from there to #{b}",
    "fewer_phases": "counting from #{x}, the loop passes fewer phases to reach it than it needs "
    "to reach #{b}",
    # These three always come with their margin.
    "due_earlier": "it was due {gap} earlier",
    "not_due": "{sleeper} was not due for another {gap}",
    "clock": "#{b} had to wait longer for the clock",
}

RACES = {
    "loops": "they are in different loops, which keep no order between them",
    "threads": "they are on different threads, which keep no order between them",
    "tasks": "both tasks could run, and trio promises no order between tasks",
    "unheld": "no phase holds a trio task back, so either could have gone first",
    "drain_waited": "the drain was waiting for a task's turn, and other tasks run meanwhile",
    "outside": "#{which} was woken by I/O, a thread or a signal, which could be {when}",
    "deadline": "#{which} was woken by a deadline, and a short stall could have swapped them",
    "phase_by_chance": "{reason}, but a trio task queued one of them, and may do so in any phase",
    "iteration_by_chance": "{reason}, but timing decides in which iteration each is queued",
    "other_timing": "with other timing, #{b} comes first",
    "sooner": "#{b} runs when {world}, which could be sooner",
    "later": "#{a} runs when {world}, which could be later",
    "later_than_timer": "#{a} runs when {world}, which could be later; the timer had {gap} to go",
    "later_than_phase": "#{a} runs when {world}, which could be later; it was in time for poll, "
    "which comes before {second}",
    "one_poll": "both descriptors were ready for the same poll, which serves them in the order "
    "that their watchers were made, but either could have been ready sooner",
    "nearly_due": "the timer was not quite due when the loop passed the timers phase; after a "
    "short stall it would have been first",
    "split_phase": "#{y}, which set the timer, and #{x} happened to share one timers phase; had "
    "#{x} waited for the next, the timer could have been first",
    "happened_due": "the timer happened to be due when the loop reached the timers phase; had the "
    "loop been quicker, the {second} phase would have come first",
    "whole_list": "#{b} was due {gap} earlier, but the loop was late, and one delay's list runs "
    "all its due timers before the next list",
    "close_deadlines": "their delays differ, and their deadlines were only {gap} apart, so a "
    "short stall could swap them",
    "moved_deadline": "#{b} was not due for another {gap}, but that depends on how long other "
    "work took",
}

DOUBTS = {
    "loops_apart": "the one loop was done before the other began, and the program may see to that",
    "runs_apart": "the one thread's run was done before the other's began, and the program may "
    "see to that",
    "unrecorded": "#{b} was scheduled later, by code that is not recorded, such as a trio task "
    "without `tasks=True`",
    "unseen_waker": "{child} was woken by code that is not recorded, which may have waited for it",
    "passed": "{child} found an event set or a channel ready, perhaps thanks to it",
    "drain_may_wait": "the drain might have been waiting for a turn such as {child}",
    "contested": "{child} waited on a lock, semaphore or channel that other tasks may use too",
    "timeout": "{child} was close to a deadline, which could have ended its wait",
    "two_causes": "{reason}, but #{a} waited for several things, and any could have come last",
    "by_tasks": "{reason}, but they were queued by different trio tasks, whose steps are not "
    "recorded without `tasks=True`",
    "by_task": "{reason}, but that depends on a trio task, whose steps are not "
    "recorded without `tasks=True`",
    "no_swap": "no rule was found that gives this order, and no timing that changes it",
    "dropped": "{reason}, but what queued them has been dropped",
    "dropped_cause": "what led to it has been dropped",
}

FRAMES = {
    "rule": "{first} ran before {second} because {reason}{margin}.",
    "and": "{reason}, and #{a} came before #{b} because {because}",
    "margin": "; it would take a stall of {margin} to change that",
    "race": "{first} ran before {second}, but it was a race: {reason}.{takes}",
    "after_race": "{first} ran before {second}, but that follows a race between {x} and {y}: "
    "{reason}.{takes}",
    "takes_stall": " The swap that was found takes a stall of more than 2 ms.",
    "takes_lag": " The swap that was found takes a task that falls behind, as on slow I/O.",
    "takes_stall_lag": " The swap that was found takes a stall of more than 2 ms, and a task that "
    "falls behind, as on slow I/O.",
    "doubt": "{first} ran before {second}, and the recording cannot tell whether it had to: "
    "{reason}.",
    "after_doubt": "{first} ran before {second} because {x} ran before {y}, and the recording "
    "cannot tell whether that had to be: {reason}.",
    "cleared": "{event} did not run: it was cleared{by} in the {phase} phase.",
}

SENTENCES = {"rule": RULES, "race": RACES, "doubt": DOUBTS, "frame": FRAMES}
