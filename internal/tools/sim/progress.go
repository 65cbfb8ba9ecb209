package sim

import (
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
)

func (c *call) work() estimate.Work {
	return estimate.Work{Origin: estimate.Origin{Key: c.Key}, Prompt: c.Prompt, Cached: c.expectedCached, MaxTokens: c.MaxTokens}
}

// made is how many tokens of its reply the call has written.
func (c *call) made() int {
	if c.done < c.prefill {
		return 0
	}
	return 1 + int((c.done-c.prefill)/c.model.PerOutput)
}

// reportProgress tells the scheduler how far the replies have come, as a node does.
func (m *machine) reportProgress() {
	progress := sched.Progress{Left: map[sched.RequestID]sched.Left{}}
	for _, w := range m.workers {
		for _, c := range w.calls {
			if made := c.made(); made > 0 && !c.leaving {
				record := &c.model.record
				progress.Left[c.id] = sched.LeftOf(record.Left(c.work(), 1, made), record.Until(c.work(), c.keptPrompt, c.keptOutput, made))
			}
		}
	}
	m.reportedAt = m.now
	if len(progress.Left) > 0 {
		m.step(progress)
	}
}
