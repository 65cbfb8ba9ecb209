package ollama

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/modelfile"
	"drayman/internal/core/models"
	"drayman/internal/serve/relay"
)

// named is a request about one model. Older clients, and Ollama's command line, call the field "name".
type named struct{ Model, Name string }

func (n named) name() string { return cmp.Or(n.Model, n.Name) }

// pullStatus is a line of /api/pull. Clients draw one bar for each digest.
type pullStatus struct {
	Status    string `json:"status"`
	Digest    string `json:"digest,omitempty"`
	Total     int64  `json:"total,omitempty"`
	Completed *int64 `json:"completed,omitempty"`
}

var succeeded = pullStatus{Status: "success"}

func (s *Service) pull(x *api.Exchange) error {
	var r struct {
		named
		Stream *bool
	}
	if _, err := decode(x, &r); err != nil {
		return err
	}
	if r.name() == "" {
		return badRequest(`the request names no "model"; give one on a hub, such as hf.co/ORG/REPO`)
	}
	// `ollama run NAME@batch` pulls a missing model under that whole name.
	name, _ := splitClass(x.FleetConfig(), r.name())
	request := models.PullRequest{Model: name, Update: true}
	if r.Stream == nil || *r.Stream {
		return (&pullStream{x: x}).run(request)
	}
	if _, err := x.PullModel(request, nil); err != nil {
		return err
	}
	return x.JSON(http.StatusOK, succeeded)
}

// pullStream sends a pull's progress. It sends nothing before the first report,
// so that a refusal can still have its HTTP status.
type pullStream struct {
	x     *api.Exchange
	last  *pullStatus // nil until the stream has begun
	tasks int         // how many have been announced
	err   error       // relay.ErrGone once a write has failed
}

func (p *pullStream) run(request models.PullRequest) error {
	pulled, err := p.pull(request)
	switch {
	case err != nil && p.x.R.Context().Err() != nil:
		return relay.Cause(p.x.R.Context())
	case err != nil && p.last == nil:
		return err
	case err != nil:
		p.write(errorBody(p.x.Failed(err)))
	default:
		p.send(pullStatus{Status: servedAs(pulled)})
		p.send(succeeded)
	}
	return p.err
}

// pull returns once all of its progress has been sent.
func (p *pullStream) pull(request models.PullRequest) (models.Model, error) {
	reports := make(chan models.Progress)
	var sender sync.WaitGroup
	sender.Go(func() { p.follow(reports) })
	defer sender.Wait()
	defer close(reports)
	return p.x.PullModel(request, func(progress models.Progress) { reports <- progress })
}

// follow sends progress reports until the channel closes. In a pause it repeats
// the last line, so that a proxy does not close the stream.
func (p *pullStream) follow(reports <-chan models.Progress) {
	for {
		var heartbeat <-chan time.Time
		if p.last != nil && p.x.Config.Heartbeat > 0 {
			heartbeat = time.After(p.x.Config.Heartbeat)
		}
		select {
		case <-heartbeat:
			p.send(*p.last)
		case progress, open := <-reports:
			if !open {
				return
			}
			p.report(progress)
		}
	}
}

func (p *pullStream) report(progress models.Progress) {
	status := pullStatus{Status: progress.Name}
	isDownload := !strings.Contains(progress.Name, " ") // any other task has a verb, as in "converting FILE"
	if isDownload {
		status.Status = "pulling " + progress.Name
	}
	if progress.ID > p.tasks && !isDownload {
		p.send(status) // Ollama's command line labels every bar "pulling", so this line says what the next one is
	}
	p.tasks = max(p.tasks, progress.ID)
	if progress.Total > 0 {
		status.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Append(nil, progress.ID, progress.Name)))
		status.Total, status.Completed = progress.Total, &progress.Done
	}
	p.send(status)
}

func servedAs(m models.Model) string {
	text := "served as " + modelfile.Short(m.Name)
	if !m.Listed && !m.Configured {
		text += ", but not listed until drayman.yaml has `pulled_models: listed`"
	}
	return text
}

func (p *pullStream) send(status pullStatus) {
	if p.last == nil {
		maps.Copy(p.x.W.Header(), streamHeader())
		p.last = &pullStatus{Status: "pulling manifest"} // Ollama's first line, which some clients wait for
		p.send(*p.last)
	}
	p.last = &status
	text, _ := json.Marshal(status) // texts and numbers always encode
	p.write(text)
}

func (p *pullStream) write(text []byte) {
	if p.err == nil && p.x.Writer().Write(append(text, '\n')) != nil {
		p.err = relay.ErrGone
	}
}

func (s *Service) delete(x *api.Exchange) error {
	var r named
	if _, err := decode(x, &r); err != nil {
		return err
	}
	if r.name() == "" {
		return badRequest(`the request names no "model"; give one of those in /api/tags`)
	}
	removed, err := x.RemoveModel(r.name())
	if err != nil {
		return notFound(r.name(), err)
	}
	s.files.Delete(removed.Name)
	x.W.WriteHeader(http.StatusOK)
	return nil
}

func (s *Service) copy(x *api.Exchange) error {
	var r struct{ Source, Destination string }
	if _, err := decode(x, &r); err != nil {
		return err
	}
	if r.Source == "" || r.Destination == "" {
		return badRequest(`a copy needs a "source", which is a model's name, and a "destination", which is its new name`)
	}
	if _, err := x.CopyModel(r.Source, r.Destination); err != nil {
		return notFound(r.Source, err)
	}
	return x.JSON(http.StatusOK, succeeded)
}
