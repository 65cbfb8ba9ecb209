package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/core/traceparent"
	"drayman/internal/engine"
	"drayman/internal/engine/catalog"
	"drayman/internal/serve/relay"
	"drayman/internal/text/rawjson"
	"drayman/internal/text/size"
)

// MaxReply is the largest reply that is buffered in memory.
const MaxReply = 128 << 20

// Call is a request on an inference route. It does not depend on an HTTP
// connection, so a job can make one too.
type Call struct {
	Path     string      // such as /v1/chat/completions
	Header   http.Header // may be nil; a form needs its Content-Type
	Body     []byte
	Model    string        // replaces the body's, unless empty
	Class    string        // as X-Drayman-Class; empty leaves the choice to the model and the key
	Key      string        // the key's name, whose class is the highest that the call can have
	Deadline time.Duration // from now; zero is none
	// Async says that the call runs as a job, so nobody waits for the reply. It is batch work unless it names a class.
	Async bool
	// Suspend and Resume are passed on to relay.Request. They let a job continue
	// its reply after a restart.
	Suspend func(state []byte) `json:"-"`
	Resume  []byte             `json:"-"`
}

// Reply is the whole, successful answer to a Call.
type Reply struct {
	Status      int
	ContentType string
	Body        []byte
	Timing      relay.Timing
}

// Do runs a call like a live request, and returns its complete reply, even if
// the call asks for a stream. The error is relay.ErrGone if ctx ended without a
// *reason.Error as its cause. Pass any other error to Explain.
func Do(ctx context.Context, cfg *config.Config, admitter ticket.Admitter, c Call) (Reply, error) {
	req, err := c.request(cfg, true)
	if err != nil {
		return Reply{}, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	out := &buffer{stop: stop}
	if err := relay.Carry(ctx, admitter, req, out); err != nil {
		return Reply{}, err
	}
	return out.Reply, nil
}

// Ask validates a call and returns its request to the scheduler, without
// running it.
func (c Call) Ask(cfg *config.Config) (ticket.Ask, error) {
	req, err := c.request(cfg, true)
	if err != nil {
		return ticket.Ask{}, err
	}
	req.Ask.Trace = traceparent.ID(c.Header)
	return req.Ask, nil
}

// HeadersToStore returns the headers that a job needs to make the call later. None of them is a credential.
func (c Call) HeadersToStore() http.Header {
	kept := http.Header{}
	for _, name := range append(forwarded[:], "Content-Type") {
		if values := c.Header[name]; values != nil {
			kept[name] = values
		}
	}
	return kept
}

// Request validates a call and converts it to a relay.Request.
func (c Call) Request(cfg *config.Config) (*relay.Request, error) { return c.request(cfg, false) }

// request decodes and checks the call. If whole is set, a request for a stream becomes one for a single reply.
func (c Call) request(cfg *config.Config, whole bool) (*relay.Request, error) {
	rt, ok := inferenceRoutes[strings.TrimSuffix(c.Path, "/")]
	if !ok {
		return nil, reason.New(reason.UnknownRoute, "%.200q is not an inference route, such as %s", c.Path, engine.Chat)
	}
	d, err := decode(rt, c.Header, c.Body)
	if err != nil {
		return nil, err
	}
	model, suffix, err := resolve(cfg, cmp.Or(c.Model, d.Model))
	if err != nil {
		if c.Model == "" && d.Model == "" && d.Form == nil {
			err = reason.New(reason.BadRequest, "%v (a client that cannot send one can call %s?model=NAME)", err, c.Path)
		}
		return nil, err
	}
	typed, _, _ := strings.Cut(cmp.Or(c.Model, d.Model), "@")
	if name, _ := cfg.Spelling(typed); c.Async && model.Lacking[name] != "" {
		return nil, reason.New(reason.Conflict, "a job for %q may run on any node with the model %q, and node %s has that without this variant; "+
			"add the variant to its file, or send a live request", name, model.Name, model.Lacking[name])
	}
	usual := model.Class
	if c.Async && usual == config.Interactive {
		usual = config.Batch
	}
	class, err := ChooseClass(cfg, cfg.Keys[c.Key], c.Class, suffix, tierClass(d.tier), usual)
	if err != nil {
		return nil, err
	}
	if p := c.params(cfg, &model, d.Model); p != nil {
		d.UpstreamName = p.UpstreamName
		if err := applyParams(p, &d.Request); err != nil {
			return nil, err
		}
	}
	if whole && d.Stream {
		if err := unstream(&d.Request); err != nil {
			return nil, err
		}
	}
	d.Model, d.Private = model.Name, cfg.SeveralCallers()
	d.Owner = cfg.CacheOwner(c.Key)
	d.Transient = string(d.JSON.Raw("store")) == "false" || (rt.Route == engine.Responses && !cfg.Responses.Store)
	req := &relay.Request{
		Request:   d.Request,
		Ask:       ticket.Ask{Model: model.Name, Class: class, Priority: cfg.Classes[class].Priority, Key: c.Key, Kind: rt.kind, Deadline: c.Deadline},
		Heartbeat: cfg.Heartbeat,
		Suspend:   c.Suspend,
		Resume:    c.Resume,
	}
	runner := catalog.For(model.Engine)
	if decode := chatFormats[rt.Route]; decode != nil {
		req.Chat, req.Encoder, req.ChatErr = decode(req.JSON, model.Name)
		req.Translated = !runner.Abilities().PassesFormats
	}
	if req.Translated && req.ChatErr != nil { // otherwise the worker may have the format itself, and decides whether the request is valid
		return nil, req.ChatErr
	}
	describeContent(&req.Ask, &req.Request, conversationOwner(cfg, c.Key), len(c.Body))
	req.Ask.Resumable = cfg.Classes[class].Preemptible && runner.Resumable(&req.Request)
	if divider, ok := runner.(engine.Divider); ok {
		req.Ask.Divisible = divider.Divides(&req.Request)
	}
	return req, nil
}

// params returns the configured parameters for the model name that the caller
// used, which may be a variant's. A job's Model is the base model's name, so
// its variant is read from the body.
func (c Call) params(cfg *config.Config, model *config.Model, inBody string) *config.Params {
	name := cmp.Or(c.Model, inBody)
	if model.Variants != nil && c.Model == model.Name {
		if m, _, err := resolve(cfg, inBody); err == nil && m.Name == model.Name {
			name = inBody
		}
	}
	return cfg.ParamsFor(model, name)
}

// IsRoute reports whether a path is an inference route.
func IsRoute(path string) bool {
	_, ok := inferenceRoutes[path]
	return ok
}

// unstream turns a streaming request into a non-streaming one.
func unstream(req *engine.Request) (err error) {
	if req.Form != nil {
		return reason.New(reason.BadRequest, "a job keeps one whole reply, not a stream; leave the field `stream` out of the form")
	}
	edits := []rawjson.Edit{{Key: "stream", Value: "false"}}
	if req.Route == engine.Speech {
		edits = []rawjson.Edit{{Key: "stream_format", Value: `"audio"`}}
	}
	if req.JSON.Raw("stream_options") != nil { // some servers refuse it without a stream
		edits = append(edits, rawjson.Edit{Key: "stream_options", Value: "null"})
	}
	req.Stream = false
	req.JSON, err = rawjson.Parse(req.JSON.With(edits...))
	return err
}

// Explain converts any error into a refusal, with an HTTP status, a reason code
// and a message.
func Explain(err error) *engine.Refusal {
	if f, ok := errors.AsType[*engine.Refusal](err); ok {
		return f
	}
	why := reason.Of(err, reason.Internal)
	return &engine.Refusal{Status: Status(why.Code), Reason: why}
}

// buffer is the relay.Writer of a Call.
type buffer struct {
	Reply
	stop context.CancelCauseFunc
}

func (b *buffer) Begin(head *engine.Head, t relay.Timing) {
	b.Status, b.ContentType, b.Timing = http.StatusOK, "text/event-stream", t
	if head != nil {
		b.Status, b.ContentType = head.Status, head.Header.Get("Content-Type")
	}
}

func (b *buffer) Event(e client.Event) error { return b.Write(e.AppendTo(nil)) }
func (b *buffer) Heartbeat() error           { return nil }

// Ran completes the timing of a reply that began before its worker had finished.
func (b *buffer) Ran(d time.Duration) { b.Timing.Ran = d }

func (b *buffer) Write(p []byte) error {
	if len(b.Body)+len(p) > MaxReply {
		err := reason.New(reason.BodyTooLarge, "the reply is larger than %s, the most that is kept; ask for less at a time", size.Format(MaxReply))
		b.stop(err)
		return err
	}
	b.Body = append(b.Body, p...)
	return nil
}
