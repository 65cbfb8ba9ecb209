// Package modelhubtest stands in for a service with the ModelHub XC API. Its refusals are made up, since the
// real ones are not known.
package modelhubtest

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"

	"drayman/internal/tools/campaign"
)

// Token is the one that the service accepts.
const Token = "stand-in/token+1"

// Refusals recognises the service's refusals.
var Refusals = []campaign.Refusal{
	{Status: campaign.CapacityDeferred, Message: "no free slot"},
	{Status: campaign.Duplicate, Message: "already submitted"},
	{Status: campaign.UniquenessRejected, Message: "not unique"},
}

// Task is one that the service accepted.
type Task struct {
	ID     int64  `json:"taskId"`
	Model  string `json:"modelId"`
	Card   string `json:"gpuType"`
	Status string `json:"status"`
	Result int    `json:"verifyResult"`

	Framework, Params, Log string `json:"-"`
}

// Service never notices by itself that a task repeats another: that is for tests to count.
type Service struct {
	mu      sync.Mutex
	slots   map[string]int
	refuse  map[string]string
	tasks   []Task
	byModel map[string][]int
	posts   int
}

const firstID = 1<<53 + 1 // which a float would round

// New returns a service with no free slot.
func New() *Service {
	return &Service{slots: map[string]int{}, refuse: map[string]string{}, byModel: map[string][]int{}}
}

// Free gives a card more slots. Each is good for one task.
func (s *Service) Free(card string, slots int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots[card] += slots
}

// Refuse makes the service answer a model's submissions with a message, or no longer if that is empty.
func (s *Service) Refuse(model, message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refuse[model] = message
}

// Change lets a test move the tasks on.
func (s *Service) Change(change func(*Task)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n := range s.tasks {
		change(&s.tasks[n])
	}
}

// Tasks returns the tasks, and the number of submissions.
func (s *Service) Tasks() (tasks []Task, submissions int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.tasks), s.posts
}

type object = map[string]any

// ServeHTTP implements http.Handler.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply, code := object{}, 0
	var err error
	switch route := r.Method + " " + r.URL.Path; {
	case r.Header.Get("Xc-Token") != Token:
		code, err = 40100, errors.New("not logged in: "+r.Header.Get("Xc-Token"))
	case route == "POST /api/adapt/task/add":
		reply["data"], err = s.add(r)
		if err != nil {
			code = 50001
		}
	case route == "GET /api/adapt/task/page":
		reply["data"] = s.page(r)
	case route == "GET /api/adapt/task/log" && len(s.matching(r)) == 1:
		reply["data"] = s.matching(r)[0].Log
	default:
		code, err = 40400, errors.New("not found")
	}
	reply["code"], reply["message"] = code, "ok"
	if err != nil {
		reply["message"] = err.Error()
	}
	_ = json.NewEncoder(w).Encode(reply) // the client may have left
}

func (s *Service) add(r *http.Request) (any, error) {
	s.posts++
	var in map[string]string
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil {
		return nil, err
	}
	for _, key := range []string{"modelAddress", "taskType", "targetGpu", "framework", "strategyId", "configParams"} {
		if in[key] == "" {
			return nil, errors.New(key + " is required")
		}
	}
	parts := strings.Split(in["modelAddress"], "/")
	model, card := strings.Join(parts[max(0, len(parts)-2):], "/"), in["targetGpu"]
	if s.refuse[model] != "" {
		return nil, errors.New(s.refuse[model])
	} else if s.slots[card] == 0 {
		return nil, errors.New("there is no free slot")
	}
	s.slots[card]--
	task := Task{firstID + int64(len(s.tasks)), model, card, "waiting", 1, in["framework"], in["configParams"], ""}
	s.byModel[model], s.tasks = append(s.byModel[model], len(s.tasks)), append(s.tasks, task)
	return object{"id": task.ID, "status": task.Status}, nil
}

func (s *Service) matching(r *http.Request) []Task {
	found := []Task{}
	if id, err := strconv.ParseInt(r.FormValue("taskId"), 10, 64); err == nil && id >= firstID && id-firstID < int64(len(s.tasks)) {
		found = append(found, s.tasks[id-firstID])
	}
	for _, n := range s.byModel[r.FormValue("modelId")] {
		if s.tasks[n].Card == r.FormValue("gpuType") {
			found = append(found, s.tasks[n])
		}
	}
	return found
}

// page gives fewer records than are asked for, as a service with a limit of its own would.
func (s *Service) page(r *http.Request) object {
	const size = 2
	found := s.matching(r)
	current, _ := strconv.Atoi(r.FormValue("current"))
	from := min(max(current-1, 0)*size, len(found))
	return object{"current": current, "size": size, "pages": (len(found) + size - 1) / size, "total": len(found), "records": found[from:min(from+size, len(found))]}
}

// RoundTrip serves a request without a socket.
func (s *Service) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r.Clone(r.Context()))
	return w.Result(), nil
}
