package edge

import (
	"encoding/json"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/serve/job"
)

const maxTraceID = 256

// operation is a kind of task. It turns the task's input into inference calls,
// and their replies into its output.
type operation struct {
	stage, about string
	kind         launch.Kind
	route        engine.Route
	blanks       []string // the {{placeholders}} that a custom prompt must have, sorted; nil allows any
	prepare      func(*request) (work, error)
}

// work is a validated request that is ready to run.
type work struct {
	size, output int    // as ticket.Ask's PromptTokens and MaxTokens
	model        string // set only to override the task's model
	refused      bool   // it is certain to fail, and the contract reports that through a job
	run          func(*runner) (outputs any, err error)
}

// request is a task's input. Fields that the server decides, such as "model"
// and "priority", are ignored.
type request struct {
	cfg   *config.Config
	task  task
	model string // configured name
	body  []byte
	// fileBytes is the size of the file that `file_path` names.
	fileBytes int64
	// suspension is zero unless it runs as a job.
	suspension job.Suspension

	TraceID         string   `json:"trace_id"`
	MaxOutputTokens int      `json:"max_output_tokens"`
	Temperature     *float64 `json:"temperature"`

	Messages      []json.RawMessage
	Text, Prompt  string
	Query         string
	History       []message
	Contexts      []passage
	AnswerProfile string `json:"answer_profile"`
	AnswerBudget  struct {
		Profile         string
		MaxOutputTokens int `json:"max_output_tokens"`
	} `json:"answer_budget"`

	Input     json.RawMessage
	Documents []string

	attachment
	Language, Voice string
	Speed           *float64
	OutputFormat    string `json:"output_format"`
}

func prepare(cfg *config.Config, t task, model string, body []byte) (*request, work, error) {
	r := &request{cfg: cfg, task: t, model: model, body: body}
	var err error
	if t.op == templateOp { // a template's fields may have any type, so decode only the common ones
		var common struct {
			TraceID     *string `json:"trace_id"`
			Output      *int    `json:"max_output_tokens"`
			Temperature *float64
		}
		common.TraceID, common.Output = &r.TraceID, &r.MaxOutputTokens
		err = api.Decode(body, &common)
		r.Temperature = common.Temperature
	} else {
		err = api.Decode(body, r)
	}
	switch {
	case err != nil:
		return nil, work{}, invalid("%v", err)
	case len(r.TraceID) > maxTraceID:
		return nil, work{}, invalid(`"trace_id" is longer than %d bytes`, maxTraceID)
	case r.MaxOutputTokens < 0 || r.AnswerBudget.MaxOutputTokens < 0:
		return nil, work{}, invalid(`"max_output_tokens" cannot be negative`)
	}
	w, err := t.op.prepare(r)
	return r, w, err
}
