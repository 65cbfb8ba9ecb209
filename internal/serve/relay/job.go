package relay

import (
	"encoding/json"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/engine/catalog"
)

// suspensionVersion has to be raised when a field of a suspension, at any depth, changes its name or its meaning.
// A request whose state has another version starts again.
const suspensionVersion = 1

// suspension is the progress of a request that is not streamed, as Request.Suspend gets it.
type suspension struct {
	Version int             `json:"version"`
	Engine  string          `json:"engine"`
	Job     json.RawMessage `json:"job"`
	Reply   chat.Reply      `json:"reply"`
}

// jobMaker returns a request's job on the named engine.
type jobMaker func(engineName string, req *Request) engine.Job

func catalogJob(engineName string, req *Request) engine.Job {
	return catalog.For(engineName).NewJob(&req.Request, req.Ask)
}

// openJob makes sure that the request has a job on the named engine. A change of engine restarts the reply, which fails
// if the caller already has part of it.
func (c *carrier) openJob(name string) *reason.Error {
	first := c.job == nil
	if !first && c.engine == name {
		return nil
	}
	if !c.out.restart() {
		return reason.New(reason.WeightsChanged, "model %q was given another engine while this reply was paused; ask again", c.req.Model)
	}
	c.closeJob(false)
	c.job, c.engine = c.newJob(name, c.req), name

	// A saved state that cannot be used is ignored, and the request starts from the beginning.
	var s suspension
	usable := first && c.req.Resume != nil && json.Unmarshal(c.req.Resume, &s) == nil && s.Version == suspensionVersion && s.Engine == name
	if job, suspends := c.job.(engine.Suspender); usable && suspends && job.Resume(s.Job) == nil {
		c.out.gathered = s.Reply
	}
	return nil
}

// closeJob ends the job. If the request is unfinished, its progress is first handed to Request.Suspend.
func (c *carrier) closeJob(unfinished bool) {
	if c.job == nil {
		return
	}
	defer c.job.Close()
	job, suspends := c.job.(engine.Suspender)
	if !unfinished || !suspends || c.req.Suspend == nil || c.req.Stream {
		return
	}
	if state := job.Suspend(); state != nil {
		c.req.Suspend(chat.Marshal(suspension{Version: suspensionVersion, Engine: c.engine, Job: state, Reply: c.out.gathered}))
	}
}
