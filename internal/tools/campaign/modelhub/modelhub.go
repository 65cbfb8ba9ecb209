// Package modelhub submits validation tasks to a service with the ModelHub XC
// API.
//
// That API is known only second-hand, and the form of its refusals is unknown.
// So a reply counts as a refusal only if the campaign file says how to
// recognise it. Any other unexpected reply is unclear: the task may or may not
// exist.
package modelhub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/text/textfile"
	"drayman/internal/tools/campaign"
)

// The variables that are read unless the campaign file says otherwise.
const (
	TokenVar    = "MODELHUB_TOKEN"
	StrategyVar = "STRATEGY_ID"
)

const (
	maxReply = 16 << 20 // a log may be long
	maxKept  = 4 << 10  // of a reply or a log
	pageSize = 50
	maxPages = 200

	codeNotLoggedIn = 40100
	codeForbidden   = 40101
)

// Target is one card and framework at the service.
type Target struct {
	campaign.Settings
	token  string
	client *http.Client
}

// New reads the token and the strategy. A nil transport is the usual one.
func New(s campaign.Settings, transport http.RoundTripper) (*Target, error) {
	token, err := readToken(s.ModelHub)
	if err != nil {
		return nil, fmt.Errorf("target %q: %w", s.Name, err)
	}
	s.ModelHub.Strategy = cmp.Or(s.ModelHub.Strategy, strings.TrimSpace(os.Getenv(StrategyVar)))
	if s.ModelHub.Strategy == "" {
		return nil, fmt.Errorf("target %q needs a strategy's id: set `strategy`, or the variable %s", s.Name, StrategyVar)
	}
	if s.ModelHub.Command == nil && !isVLLM(s.Framework) {
		return nil, fmt.Errorf("target %q needs `command`: drayman does not know how the service starts %s on %s", s.Name, s.Framework, s.Card)
	}
	// A redirect would take the token elsewhere, or send a submission twice.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Target{s, token, &http.Client{Transport: transport, CheckRedirect: stay, Timeout: s.ModelHub.Timeout}}, nil
}

func readToken(m campaign.ModelHub) (string, error) {
	variable := cmp.Or(m.TokenEnv, TokenVar)
	token, place := os.Getenv(variable), "the variable "+variable
	if variable != strings.ToUpper(variable) { // the user may have written the token itself, so do not print it
		place = "the variable that token_env names"
	}
	if m.TokenFile != "" {
		data, err := textfile.Read(m.TokenFile, 16<<10)
		if err != nil {
			return "", fmt.Errorf("token_file: %w", err)
		}
		token, place = string(data), m.TokenFile
	}
	token = strings.TrimSpace(token)
	switch {
	case token == "":
		return "", fmt.Errorf("there is no token: set %s, or name a token_file", place)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", fmt.Errorf("the token has a space or a stray character in it: copy it again into %s", place)
	}
	return token, nil
}

// answer is a reply from the service. The token has been scrubbed from its
// text, but not from data.
type answer struct {
	status        int
	code, data    gjson.Result
	message, body string
	retryAfter    time.Duration
}

func (a answer) ok() bool {
	return a.status/100 == 2 && a.code.Exists() && a.code.String() == "0"
}

func (a answer) denied() bool {
	return a.status == http.StatusUnauthorized || a.code.Int() == codeNotLoggedIn || a.code.Int() == codeForbidden
}

func (a answer) String() string {
	text := fmt.Sprint("HTTP ", a.status)
	if a.code.Exists() {
		text += fmt.Sprint(", code ", a.code.Int())
	}
	text += fmt.Sprintf(", %.200q", a.message)
	if a.denied() {
		return "the token was refused (" + text + "): check that it is valid and has not expired"
	}
	return text
}

// scrub removes the token from text that the service sent, since an error page
// may quote the request.
func (t *Target) scrub(text string) string {
	quoted, _ := json.Marshal(t.token)
	for _, form := range []string{t.token, string(quoted[1 : len(quoted)-1]), strings.ReplaceAll(t.token, "/", `\/`), url.QueryEscape(t.token)} {
		text = strings.ReplaceAll(text, form, "[token]")
	}
	return text
}

func (t *Target) call(ctx context.Context, method, route string, body *submission) (answer, error) {
	req, err := http.NewRequestWithContext(ctx, method, t.ModelHub.URL+route, nil)
	if err != nil {
		return answer{}, err
	}
	req.Header.Set("Xc-Token", t.token)
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
		req.Body, req.ContentLength = body.open(), int64(len(body.text))
		req.GetBody = func() (io.ReadCloser, error) { return body.open(), nil }
	}
	res, err := t.client.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer res.Body.Close()
	data, err := io.ReadAll(io.LimitReader(res.Body, maxReply))
	if err != nil {
		return answer{}, err
	}
	a := answer{status: res.StatusCode, body: t.scrub(string(data))}
	a.message = a.body
	if json.Valid(data) {
		reply := gjson.ParseBytes(data)
		a.code, a.data, a.message = reply.Get("code"), reply.Get("data"), cmp.Or(t.scrub(reply.Get("message").String()), a.body)
	}
	if seconds, err := strconv.ParseUint(res.Header.Get("Retry-After"), 10, 31); err == nil {
		a.retryAfter = time.Duration(seconds) * time.Second
	} else if when, err := http.ParseTime(res.Header.Get("Retry-After")); err == nil {
		a.retryAfter = time.Until(when)
	}
	return a, nil
}

func (t *Target) get(ctx context.Context, route string, query url.Values) (gjson.Result, error) {
	a, err := t.call(ctx, http.MethodGet, route+"?"+query.Encode(), nil)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		return a.data, fmt.Errorf("no answer from %s: %s", t.ModelHub.URL, t.scrub(err.Error()))
	} else if !a.ok() {
		return a.data, fmt.Errorf("%s%s: %s", t.ModelHub.URL, route, a)
	}
	return a.data, nil
}

// Submit implements campaign.Target.
func (t *Target) Submit(ctx context.Context, r campaign.Request) campaign.Reply {
	params, err := t.configParams(r)
	if err != nil {
		return campaign.Reply{Status: campaign.Rejected, Reason: "not sent: " + err.Error()}
	}
	body, _ := json.Marshal(map[string]string{
		"modelAddress": campaign.Address(r.Source), "taskType": cmp.Or(r.Task, "text-generation"), "targetGpu": t.Card,
		"framework": t.Framework, "strategyId": t.ModelHub.Strategy, "configParams": params,
	})
	a, err := t.call(ctx, http.MethodPost, "/api/adapt/task/add", &submission{body, r.Confirm})
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return campaign.Reply{Status: campaign.Queued, Reason: op.Error()}
	} else if err != nil {
		return campaign.Reply{Status: campaign.Unclear, Reason: "no reply: " + t.scrub(err.Error())}
	}
	reply := campaign.Reply{
		Status: campaign.Unclear, Reason: a.String(), RetryAfter: a.retryAfter,
		Raw: strings.ToValidUTF8(fmt.Sprintf("HTTP %d %s", a.status, strings.TrimSpace(a.body[:min(len(a.body), maxKept)])), "?"),
	}
	rule := slices.IndexFunc(t.ModelHub.Refusals, a.matches)
	switch id, valid := taskID(a.data.Get("id")); {
	case a.ok() && valid:
		reply.Status, reply.Task, reply.Reason = campaign.Active, id, ""
	case rule >= 0:
		reply.Status = t.ModelHub.Refusals[rule].Status
	case a.denied():
		reply.Status = campaign.Queued
	default:
		reply.Reason = "no rule in `refusals` knows this reply: " + reply.Reason
	}
	return reply
}

func (a answer) matches(r campaign.Refusal) bool {
	return (r.HTTP == 0 || r.HTTP == a.status) && (r.Code == 0 || int64(r.Code) == a.code.Int()) &&
		strings.Contains(strings.ToLower(a.message), strings.ToLower(r.Message))
}

// taskID parses an int64 from a JSON number or string, without a float's loss
// of precision.
func taskID(value gjson.Result) (string, bool) {
	id, err := strconv.ParseInt(cmp.Or(value.Str, value.Raw), 10, 64)
	return strconv.FormatInt(id, 10), err == nil && id > 0
}

var errShape = errors.New("the list of tasks is not as drayman knows it, so it cannot tell which tasks exist")

// list returns every one of the account's tasks that a query gives. The service may ignore a filter, so callers apply it again.
func (t *Target) list(ctx context.Context, query url.Values) (records []gjson.Result, err error) {
	query.Set("onlyMine", "true")
	query.Set("pageSize", strconv.Itoa(pageSize))
	seen := map[string]bool{}
	for n := 1; n <= maxPages; n++ {
		query.Set("current", strconv.Itoa(n))
		data, err := t.get(ctx, "/api/adapt/task/page", query)
		if err != nil {
			return nil, err
		}
		page, total, before := data.Get("records"), data.Get("total"), len(records)
		if !total.Exists() || !page.IsArray() && total.Int() > 0 {
			return nil, errShape
		}
		for _, record := range page.Array() {
			if id, valid := taskID(record.Get("taskId")); !valid || !record.Get("modelId").Exists() || !record.Get("gpuType").Exists() {
				return nil, errShape
			} else if !seen[id] {
				seen[id], records = true, append(records, record)
			}
		}
		if int64(len(records)) >= total.Int() {
			return records, nil
		} else if len(records) == before {
			break
		}
	}
	return nil, errors.New("the list of tasks ends before its stated total, so drayman cannot tell which tasks exist")
}

// Find implements campaign.Target.
func (t *Target) Find(ctx context.Context, r campaign.Request) (tasks []string, err error) {
	records, err := t.list(ctx, url.Values{"modelId": {r.Source.Repo}, "gpuType": {t.Card}})
	for _, record := range records {
		if strings.EqualFold(record.Get("modelId").String(), r.Source.Repo) && strings.EqualFold(record.Get("gpuType").String(), t.Card) {
			id, _ := taskID(record.Get("taskId"))
			tasks = append(tasks, id)
		}
	}
	// Ids grow with time.
	slices.SortFunc(tasks, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(b, a)) })
	return tasks, err
}

// Follow implements campaign.Target.
func (t *Target) Follow(ctx context.Context, _ campaign.Request, task string) (*campaign.Verdict, error) {
	records, err := t.list(ctx, url.Values{"taskId": {task}})
	if err != nil {
		return nil, err
	}
	n := slices.IndexFunc(records, func(record gjson.Result) bool { id, _ := taskID(record.Get("taskId")); return id == task })
	if n < 0 {
		return nil, campaign.ErrNoTask
	}
	record := records[n]
	v := &campaign.Verdict{Hardware: t.Card}
	// Check the status too: waiting, running and broken tasks have also been seen
	// with a verifyResult of 1.
	switch status, result := strings.ToLower(record.Get("status").String()), record.Get("verifyResult").Int(); {
	case status == "success" && result == 1:
		v.Status = campaign.Passed
		return v, nil
	case status == "success" && result == -1:
		v.Status, v.Cause = campaign.Failed, cmp.Or(record.Get("verifyResultText").String(), "the validation failed")
	case status == "failed":
		v.Status, v.Cause = campaign.Inconclusive, "the job broke"
	default:
		return nil, nil
	}
	// The verdict is valid even if its log cannot be fetched.
	if log, err := t.get(ctx, "/api/adapt/task/log", url.Values{"taskId": {task}}); err == nil {
		text := strings.TrimSpace(t.scrub(log.String()))
		v.Log = strings.ToValidUTF8(text[max(0, len(text)-maxKept):], "")
	}
	v.Cause = t.scrub(v.Cause)
	if lastError(v.Log) != "" {
		v.Cause += ": " + lastError(v.Log)
	}
	return v, ctx.Err()
}

func lastError(log string) (found string) {
	for line := range strings.Lines(log) {
		if strings.Contains(strings.ToLower(line), "error") {
			found = fmt.Sprintf("%.200s", strings.TrimSpace(line))
		}
	}
	return found
}
