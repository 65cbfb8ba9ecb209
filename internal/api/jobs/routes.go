package jobs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/serve/relay"
)

const (
	jobsPath   = "/drayman/v1/jobs"
	eventsPath = "/drayman/v1/events"

	// LongestWait is the longest that ?wait can hold a request open.
	LongestWait = 10 * time.Minute
	usualPage   = 50
	// LargestPage is the most items in one page of a list.
	LargestPage = 1000
)

// Routes returns the routes. Any key may call them, and sees its own jobs.
func (s *Service) Routes() []api.Route {
	const one = jobsPath + "/{job}"
	notFound := api.NotFound("below a job there are GET result, POST cancel and POST retry")
	return []api.Route{
		{Pattern: "GET " + jobsPath, Serve: s.list},
		{Pattern: "POST " + jobsPath + "/retry", Serve: s.retryAll},
		{Pattern: "GET " + one, Serve: s.status},
		{Pattern: "DELETE " + one, Serve: s.status},
		{Pattern: "POST " + one + "/cancel", Serve: s.status},
		{Pattern: "POST " + one + "/retry", Serve: s.retryOne},
		{Pattern: "GET " + one + "/result", Serve: s.result},
		{Pattern: "GET " + eventsPath, Serve: s.events},
		{Pattern: jobsPath + "/", Serve: notFound},
		{Pattern: eventsPath + "/", Serve: notFound},
	}
}

func (s *Service) events(x *api.Exchange) error {
	return Events(x, s.queue, func(j job.Job) any {
		v := viewOf(j)
		v.EtaMs, v.EtaBoundMs, v.EtaGuess, v.EtaDoubt = nil, 0, false, "" // events carry no ETA
		return v
	})
}

func (s *Service) list(x *api.Exchange) error {
	page, more, err := Page(x, s.queue, "")
	if err != nil {
		return err
	}
	list := List{Jobs: []View{}, HasMore: more}
	for _, j := range page {
		list.Jobs = append(list.Jobs, viewOf(j))
	}
	return x.JSON(http.StatusOK, list)
}

// status answers with a job. For POST and DELETE it cancels the job first.
func (s *Service) status(x *api.Exchange) error {
	j, err := Act(x, s.queue, x.R.PathValue("job"))
	if err != nil {
		return err
	}
	if j.Status == job.Done {
		return s.sendDone(x, j, false)
	}
	return x.JSON(http.StatusOK, viewOf(j))
}

func (s *Service) result(x *api.Exchange) error {
	j, err := Act(x, s.queue, x.R.PathValue("job"))
	switch {
	case err != nil:
		return err
	case j.Status == job.Done:
		return s.sendDone(x, j, true)
	case j.Status.Final():
		return j.Failure
	}
	return x.JSON(http.StatusAccepted, viewOf(j))
}

// sendDone answers with a finished job and its outputs. If bare is set, it
// sends only the result, as the job's route would have.
func (s *Service) sendDone(x *api.Exchange, j job.Job, bare bool) error {
	result, err := s.queue.OpenResult(x.R.Context(), j)
	if err != nil {
		return err
	}
	if bare {
		return x.Send(http.StatusOK, cmp.Or(result.ContentType, "application/octet-stream"), result.Size, result)
	}
	return sendWithOutputs(x, viewOf(j), result)
}

// Act returns one of the caller's jobs. For POST and DELETE it cancels the job
// first. For other methods it waits up to ?wait for the job to end.
func Act(x *api.Exchange, queue *job.Queue, id string) (job.Job, error) {
	j, err := Find(x, queue, id)
	if err != nil {
		return j, err
	}
	if x.R.Method == http.MethodPost || x.R.Method == http.MethodDelete {
		return queue.Cancel(x.R.Context(), id)
	}
	text := x.R.URL.Query().Get("wait")
	if text == "" || text == "0" {
		return j, nil
	}
	wait, err := api.ParseDeadline(text)
	if err != nil {
		return j, reason.New(reason.BadRequest, "wait is %.40q; give a time, such as 30s", text)
	}
	j, err = queue.Wait(x.R.Context(), id, min(wait, LongestWait))
	if x.R.Context().Err() != nil {
		return j, relay.ErrGone
	}
	return j, err
}

// Page returns the page of the caller's jobs that the query selects. An empty
// kind matches every kind.
func Page(x *api.Exchange, queue *job.Queue, kind string) (page []job.Job, more bool, err error) {
	query := x.R.URL.Query()
	f := filterOf(x)
	f.Kind, f.Status, f.After = kind, job.Status(query.Get("status")), query.Get("after")
	f.IDs, f.Search = query["id"], strings.TrimSpace(query.Get("search"))
	if len(f.IDs) > LargestPage {
		return nil, false, reason.New(reason.BadRequest, "the query names %d jobs; ask for at most %d at a time", len(f.IDs), LargestPage)
	}
	if f.Status != "" && !slices.Contains(job.Statuses, f.Status) {
		return nil, false, reason.New(reason.BadRequest, "there is no status %.40q; the statuses are %s", f.Status, strings.Trim(fmt.Sprint(job.Statuses), "[]"))
	}
	limit, err := Limit(x, usualPage)
	if err != nil {
		return nil, false, err
	}
	f.Limit = limit + 1
	page, err = queue.List(x.R.Context(), f)
	return page[:min(len(page), limit)], len(page) > limit, err
}

// filterOf picks the caller's jobs of the model and the batch that the query names.
func filterOf(x *api.Exchange) job.Filter {
	query := x.R.URL.Query()
	f := job.Filter{Model: query.Get("model"), Group: query.Get("batch_id")}
	if m, _, ok := x.Config.Resolve(f.Model); ok && f.Model != "" {
		f.Model = m.Name
	}
	if !x.Admin {
		f.Owner = &x.Key.Name
	}
	return f
}

// Limit parses ?limit, which defaults to usual and is capped at LargestPage.
func Limit(x *api.Exchange, usual int) (int, error) {
	text := x.R.URL.Query().Get("limit")
	limit, err := strconv.Atoi(cmp.Or(text, strconv.Itoa(usual)))
	if err != nil || limit < 1 {
		return 0, reason.New(reason.BadRequest, "limit is %.40q; give a number from 1 to %d", text, LargestPage)
	}
	return min(limit, LargestPage), nil
}

// Events streams each change to the caller's jobs. show returns nil for a job that is not to be sent.
func Events(x *api.Exchange, queue *job.Queue, show func(job.Job) any) error {
	changes, stop := queue.Watch()
	defer stop()
	var beats <-chan time.Time
	if x.Config.Heartbeat > 0 {
		ticker := time.NewTicker(x.Config.Heartbeat)
		defer ticker.Stop()
		beats = ticker.C
	}
	for err := x.BeginEvents(); err == nil; {
		select {
		case j, open := <-changes:
			if !open {
				return reason.New(reason.QueueFull, "this stream fell too far behind; open it again, and list the jobs to catch up")
			}
			if v := show(*j); v != nil && sees(x, *j) {
				data, _ := json.Marshal(v) // views always encode
				err = x.Event(client.Event{Name: "job", Data: data})
			}
		case <-beats:
			err = x.Heartbeat()
		case <-x.R.Context().Done():
			return relay.Cause(x.R.Context())
		}
	}
	return relay.ErrGone
}
