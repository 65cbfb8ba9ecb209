package edge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/text/suggest"
)

// The contract's classes.
const (
	answer     = "realtime_answer"
	retrieval  = "realtime_retrieval"
	cpu        = "realtime_cpu"
	compact    = "realtime_vlm_compact"
	userAsync  = "user_async"
	long       = "long_context"
	background = "background_index"
)

// classes are added to those of the configuration. The contract specifies no
// priority for cpu and background, so those two are drayman's choice.
var classes = map[string]config.Class{
	answer:     {Priority: 96, MaxWait: 10 * time.Second},
	retrieval:  {Priority: 94, MaxWait: 2 * time.Second},
	cpu:        {Priority: 80, MaxWait: 10 * time.Second},
	compact:    {Priority: 65, MaxWait: 20 * time.Second},
	userAsync:  {Priority: 55, MaxWait: 2 * time.Minute, Preemptible: true},
	long:       {Priority: 30, MaxWait: 2 * time.Minute, Preemptible: true},
	background: {Priority: 20, MaxWait: 2 * time.Minute, Preemptible: true},
}

// The contract's names for its models.
const (
	chatModel    = "llm-chat"
	summaryModel = "llm-summary"
	embedModel   = "embedding-int8"
	rerankModel  = "reranker-int8"
	visionModel  = "vlm"
	readModel    = "ocr-rec"
	detectModel  = "ocr-det"
	listenModel  = "asr-whisper"
	speakModel   = "tts-default"
)

// ttl is how long the contract's jobs may wait to begin, and how long their results are kept.
const ttl = 15 * time.Minute

// task is one thing that the contract's clients can ask for.
type task struct {
	name, model, class string
	op                 *operation
	asyncOnly          bool
	deadline, timeout  int // seconds
	context, output    int // tokens
	system, prompt     string
}

// builtIn lists the contract's tasks. The order matters: role takes the first
// task of a model as its default.
var builtIn = []task{
	{"kb.chat.complete", chatModel, answer, chatOp, false, 30, 180, 4096, 512, "", ""},
	{"kb.query.ask", chatModel, answer, askOp, false, 30, 180, 4096, 192, "", ""},
	{"kb.query.ask_hq", chatModel, long, askOp, true, 180, 300, 8192, 512, "", ""},
	{"kb.document.summary", summaryModel, userAsync, summaryOp, true, 20, 300, 4096, 512, "", ""},
	{"doc.summarize", summaryModel, userAsync, summaryOp, true, 20, 300, 4096, 512, "", ""},
	{"kb.query.answer", summaryModel, answer, askOp, true, 20, 120, 4096, 128, "", ""},
	{"kb.document.long_summary", chatModel, long, summaryOp, true, 600, 600, 8192, 1024, "", ""},
	{"kb.query.embed", embedModel, retrieval, embedOp, true, 2, 60, 512, 0, "", ""},
	{"kb.ingest.embed_batch", embedModel, background, embedOp, true, 60, 60, 512, 0, "", ""},
	{"kb.query.rerank", rerankModel, retrieval, rerankOp, true, 2, 60, 1024, 0, "", ""},
	{"kb.ingest.rerank_batch", rerankModel, background, rerankOp, true, 60, 60, 1024, 0, "", ""},
	{"kb.query.vlm_extract", visionModel, compact, visionOp, false, 20, 120, 2048, 256, "", ""},
	{"kb.document.vlm_extract", visionModel, userAsync, visionOp, true, 120, 300, 4096, 1024, "", ""},
	{"kb.document.extract", visionModel, userAsync, visionOp, true, 120, 300, 4096, 1024, "", ""},
	{"doc.extract", visionModel, userAsync, visionOp, true, 120, 300, 4096, 1024, "", ""},
	{"kb.document.intel", visionModel, userAsync, visionOp, true, 120, 300, 4096, 1024, "", "Say what kind of document this is, and give its main facts."},
	{"kb.document.ocr_recognize", readModel, background, recognizeOp, true, 120, 120, 0, 0, "", ""},
	{"kb.document.ocr_detect", detectModel, background, detectOp, true, 90, 90, 0, 0, "", ""},
	{"kb.meeting.asr_frontend", listenModel, cpu, listenOp, true, 120, 3600, 0, 0, "", ""},
	{"kb.speech.synthesize", speakModel, cpu, speakOp, true, 20, 120, 0, 0, "", ""},
}

// customDefaults are the defaults of a task that the configuration adds without
// `like`.
var customDefaults = task{model: chatModel, class: answer, op: templateOp, deadline: 30, timeout: 180, context: 4096, output: 512}

func builtInTask(name string) (task, bool) {
	i := slices.IndexFunc(builtIn, func(t task) bool { return t.name == name })
	if i < 0 {
		return task{}, false
	}
	return builtIn[i], true
}

// table holds the tasks and model names for one version of the configuration.
type table struct {
	cfg   *config.Config
	tasks []task // includes those whose model is not configured
	// models maps each name that is listed to the configured model behind it.
	models   map[string]string
	problems config.Errors
}

func newTable(cfg *config.Config) *table {
	t := &table{cfg: cfg, tasks: slices.Clone(builtIn), models: map[string]string{}}
	for _, own := range builtIn {
		// Wildcard aliases do not count: an alias of "*" would otherwise offer OCR
		// on a chat model.
		if m, _, ok := cfg.Resolve(own.model); ok && (m.Name == own.model || slices.Contains(m.Aliases, own.model)) {
			t.models[own.model] = m.Name
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Edge.Tasks)) {
		t.override(name, cfg.Edge.Tasks[name])
	}
	listed := slices.Collect(maps.Values(t.models))
	for name := range cfg.Models {
		if _, taken := t.models[name]; !taken && !slices.Contains(listed, name) {
			t.models[name] = name
		}
	}
	return t
}

func (t *table) override(name string, with config.Task) {
	wrong := func(key, format string, args ...any) {
		t.problems = append(t.problems, t.cfg.ProblemAt(fmt.Sprintf(format, args...), "tasks", name, key))
	}
	next, known := builtInTask(cmp.Or(with.Like, name))
	if !known && with.Like != "" {
		wrong("like", "there is no built-in task %q%s", with.Like, suggest.Hint(with.Like, names(builtIn)))
		return
	} else if !known {
		next = customDefaults
	}
	next.name, next.model, next.class = name, cmp.Or(with.Model, next.model), cmp.Or(with.Class, next.class)
	next.context, next.output = cmp.Or(with.ContextTokens, next.context), cmp.Or(with.MaxOutputTokens, next.output)
	next.system, next.prompt = with.System, cmp.Or(with.Prompt, next.prompt)
	if with.AsyncOnly != nil {
		next.asyncOnly = *with.AsyncOnly
	}
	if m, _, ok := t.cfg.Resolve(next.model); ok {
		t.models[next.model] = m.Name
	} else {
		wrong("model", "task %q needs the model %q%s: configure it, or name another with `model`", name, next.model,
			suggest.Hint(next.model, slices.Sorted(maps.Keys(t.cfg.Models))))
	}
	_, own := t.cfg.Classes[next.class]
	if _, ours := classes[next.class]; !own && !ours {
		wrong("class", "there is no class %q%s", next.class, suggest.Hint(next.class, slices.Sorted(maps.Keys(classes))))
	}
	if problem := next.checkPrompt(); problem != "" {
		wrong("prompt", "%s", problem)
	}
	if i := slices.IndexFunc(t.tasks, func(other task) bool { return other.name == name }); i >= 0 {
		t.tasks[i] = next
	} else {
		t.tasks = append(t.tasks, next)
	}
}

func (t task) checkPrompt() string {
	switch generates := t.op.kind == launch.Chat; {
	case !generates && t.system+t.prompt != "":
		return fmt.Sprintf("task %q writes no text, so it takes no prompt", t.name)
	case t.op == chatOp && t.prompt != "":
		return fmt.Sprintf("task %q takes its messages from the request: use `system`, or add a task with a name of its own", t.name)
	case t.op == templateOp && t.prompt == "":
		return fmt.Sprintf("the new task %q needs a `prompt`, or `like` with the name of a built-in task%s", t.name, suggest.Hint(t.name, names(builtIn)))
	case t.prompt == "" || t.op.blanks == nil:
		return ""
	}
	have := slices.Compact(slices.Sorted(slices.Values(blanksOf(t.prompt))))
	if len(have) > 0 && len(t.op.blanks) == 0 {
		return fmt.Sprintf("the prompt of task %q can have no blanks", t.name)
	} else if !slices.Equal(have, t.op.blanks) {
		return fmt.Sprintf("the prompt of task %q must have {{%s}}, and no other blank", t.name, strings.Join(t.op.blanks, "}} and {{"))
	}
	return ""
}

func names(tasks []task) []string {
	var all []string
	for _, t := range tasks {
		all = append(all, t.name)
	}
	return all
}

// offered returns the tasks whose models are configured.
func (t *table) offered() []task {
	return slices.DeleteFunc(slices.Clone(t.tasks), func(one task) bool { return t.models[one.model] == "" })
}

// role returns the default task of a listed model: the first task that names
// it, or else the first one for its kind of model.
func (t *table) role(listed string, kind launch.Kind) task {
	i := slices.IndexFunc(t.tasks, func(one task) bool { return one.model == listed })
	if i < 0 {
		i = slices.IndexFunc(t.tasks, func(one task) bool { return one.op.kind == kind })
	}
	return t.tasks[max(i, 0)]
}

// Configure validates a configuration's `tasks`. If any task is offered, it
// returns a copy with the contract's classes added, except those that the file
// defines itself. The error is a config.Errors.
func Configure(cfg *config.Config) (*config.Config, error) {
	t := newTable(cfg)
	if len(t.problems) > 0 {
		return nil, t.problems
	} else if len(t.offered()) == 0 {
		return cfg, nil
	}
	next := *cfg
	next.Classes = maps.Clone(classes)
	maps.Copy(next.Classes, cfg.Classes)
	return &next, nil
}

// Misfit describes a task that is assigned to the model but needs another kind
// of model. It returns "" if there is none.
func Misfit(cfg *config.Config, model string, kind launch.Kind) string {
	t := newTable(cfg)
	for _, one := range t.tasks {
		if t.models[one.model] == model && !kind.Serves(one.op.kind) {
			return fmt.Sprintf("model %q is of kind %s, but as %s it is to serve %s, which needs one of kind %s", model, kind, one.model, one.name, one.op.kind)
		}
	}
	return ""
}

// classOf returns the class in which a task runs. If that is not configured, it
// falls back to batch or interactive.
func (t *table) classOf(one task) string {
	if _, ok := t.cfg.Classes[one.class]; ok {
		return one.class
	} else if classes[one.class].Preemptible {
		return config.Batch
	}
	return config.Interactive
}
