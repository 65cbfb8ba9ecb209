package llamaswap

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/tools/importer"
)

// server is a command line of llama-server, with the flags that drayman sets itself taken out.
type server struct {
	model, repo, projector, context, parallel, host, port, alias string
	args                                                         []string
}

func parseServer(words []string) (s server) {
	owned := map[string]*string{
		"-m": &s.model, "--model": &s.model, "-hf": &s.repo, "-hfr": &s.repo, "--hf-repo": &s.repo, "-mm": &s.projector, "--mmproj": &s.projector,
		"-c": &s.context, "--ctx-size": &s.context, "-np": &s.parallel, "--parallel": &s.parallel,
		"--port": &s.port, "--host": &s.host, "-a": &s.alias, "--alias": &s.alias,
	}
	for i := 1; i < len(words); i++ {
		if value := owned[strings.ReplaceAll(words[i], "_", "-")]; value != nil && i+1 < len(words) {
			*value = words[i+1]
			i++
		} else {
			s.args = append(s.args, words[i])
		}
	}
	return s
}

// obstacle returns why this command cannot become a model with a `source`, or
// "" if it can.
func (c *conversion) obstacle(s server, words, stop []string, env importer.Map) string {
	named := func(prefixes ...string) bool {
		return slices.ContainsFunc(env, func(e importer.Entry) bool {
			return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(e.Key, p) })
		})
	}
	isNumber := func(text string) bool { _, err := strconv.Atoi(text); return err == nil || text == "" }
	switch {
	case (s.model == "") == (s.repo == ""):
		return "it does not name its weights with just one of -m and -hf"
	case strings.Contains(words[0], "ik_llama"):
		return "this fork lacks flags that drayman sets"
	case named("HIP_", "ROCR_", "HSA_", "GGML_VK_", "ONEAPI_"):
		return "its environment changes which GPUs it finds, and drayman lists them without that"
	case len(stop) > 0:
		return "it has a stop command"
	case named("LLAMA_ARG_", "LLAMA_API_KEY"):
		return "its environment holds arguments"
	case slices.ContainsFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "LLAMA_ARG_") }):
		return "it inherits arguments from LLAMA_ARG_ variables"
	case strings.Contains(words[0]+s.model+s.repo+s.projector, "${") || strings.Contains(strings.Join(s.args, " "), launch.PortVar):
		return "a variable in it was not set, or may be a secret"
	case !isNumber(s.context) || !isNumber(s.parallel):
		return "its context or its slots are not a number"
	case slices.Contains(s.args, "--rpc"):
		return "it uses the memory of other machines"
	}
	in := plan.Input{Weights: s.model, Projector: s.projector, Context: count(s.context) / max(count(s.parallel), 1), Slots: count(s.parallel), Args: s.args}
	if err := plan.Check(in); err != nil {
		return "with a `source`, " + err.Error()
	}
	if s.model == "" {
		return ""
	}
	if _, err := plan.Plan(in); err != nil { // which reads only headers
		return err.Error()
	}
	return ""
}

// locateFiles makes the server's paths absolute.
func (c *conversion) locateFiles(s *server) {
	s.model, s.projector = c.absolute(s.model), c.absolute(s.projector)
	for i, arg := range s.args {
		if path, found := c.locate(arg); found {
			s.args[i] = path
		}
	}
}

func (c *conversion) absolute(path string) string {
	if path != "" && !filepath.IsAbs(path) {
		path, _ = c.locate("./" + path)
	}
	return path
}

// native converts a llama-server command to a model that drayman starts itself.
// If it cannot, out is nil and why gives the reason. why is empty for another
// program's command, and with --verbatim.
func (c *conversion) native(src source, words, stop []string, env importer.Map) (out importer.Map, why string) {
	if c.Verbatim || !strings.HasPrefix(filepath.Base(words[0]), "llama-server") || strings.Contains(filepath.Base(words[0]), ".") {
		return nil, ""
	}
	s := parseServer(words)
	c.locateFiles(&s)
	if _, err := os.Stat(s.model); err != nil && s.model != "" && !strings.Contains(s.model, "${") {
		c.note(importer.ToDo, src.cmd, "%s is not there, so the command is kept as it is; put the file in place and import again", s.model)
	}
	gpus, env, ok := cards(env)
	why = c.obstacle(s, words, stop, env)
	if why != "" {
		return nil, why
	} else if !ok {
		return nil, "CUDA_VISIBLE_DEVICES does not name its cards by number"
	} else if !c.reachesDirectly(src, s) {
		return nil, "its `proxy` is not its own --port"
	}
	out.Add("source", cmp.Or(s.model, "hf:"+s.repo))
	if s.projector != "" {
		out.Add("projector", s.projector)
	} else if s.model != "" || slices.Contains(s.args, "--no-mmproj") || slices.Contains(s.args, "--no-mmproj-auto") {
		// llama-server looks for a projector only with -hf, and drayman beside any weights.
		out.Add("projector", config.NoProjector)
	}
	if s.port != launch.PortVar {
		c.note(importer.Changed, src.cmd, "it no longer listens on port %s; clients that called it there must call drayman", cmp.Or(s.port, "8080"))
	}
	if s.alias != "" && s.alias != withEnv(src.at.Name()) {
		c.note(importer.Changed, src.cmd, "replies carry the model's name, and not its --alias %.200q", s.alias)
	}
	if strings.Contains(words[0], "/") {
		out.Add("engine_path", c.absolute(words[0]))
	} else if path, err := exec.LookPath(words[0]); err == nil {
		out.Add("engine_path", path)
	} else {
		c.note(importer.Changed, src.cmd, "%s is not on PATH, so the model runs on drayman's own build: `drayman engine install llama.cpp`", words[0])
	}
	c.size(&out, src, s)
	if len(gpus) > 0 && slices.Max(gpus) >= c.Cards {
		c.note(importer.Dropped, src.env, "CUDA_VISIBLE_DEVICES names card %d, which this machine lacks, so drayman chooses; `gpus` names cards", slices.Max(gpus))
	} else if gpus != nil {
		out.Add("gpus", gpus, "Cards are numbered as nvidia-smi lists them.")
	}
	if len(s.args) > 0 {
		out.Add("args", importer.Command(s.args))
	}
	if len(env) > 0 {
		out.Add("env", env)
	}
	if src.stall.set() {
		out.Add("stall_timeout", c.stallTimeout(src.scope, src.stall))
	}
	for _, it := range []item{src.upstreamName, src.context, src.ready} {
		if text := c.text(src.scope, it); text != "" && text != "/health" {
			c.note(importer.Dropped, it, "not needed, since drayman starts this llama-server itself")
		}
	}
	return out, ""
}

// size writes the context and the slots. llama-server divides its context among
// the slots, while drayman's `context` is for each one.
func (c *conversion) size(out *importer.Map, src source, s server) {
	slots := count(s.parallel)
	if context := count(s.context) / cmp.Or(slots, 1); context > 0 {
		out.Add("context", context)
	} else {
		c.note(importer.Changed, src.cmd, "it sets no context, so the model gets its own but at most 32768 tokens; set `context` for more")
	}
	// Without -np, llama-server runs several requests on one cache, as drayman does without `slots`.
	limit := c.number(src.scope, src.limit, 0)
	if slots > 0 {
		out.Add("slots", min(slots, cmp.Or(limit, slots)))
	} else if limit == 1 {
		out.Add("slots", 1)
	} else if limit > 1 {
		c.note(importer.Dropped, src.limit, "drayman chooses how many requests share the model's cache; `slots` fixes the number, and gives each a context of its own")
	}
}

// cards takes CUDA_VISIBLE_DEVICES out of the environment, since drayman sets it from `gpus`.
func cards(env importer.Map) (gpus []int, rest importer.Map, ok bool) {
	for _, e := range env {
		value, _ := e.Value.(string)
		if e.Key != "CUDA_VISIBLE_DEVICES" {
			rest = append(rest, e)
			continue
		}
		gpus = []int{}
		if value == "" || value == "-1" {
			continue
		}
		for part := range strings.SplitSeq(value, ",") {
			n, err := strconv.ParseUint(strings.TrimSpace(part), 10, 8)
			if err != nil || slices.Contains(gpus, int(n)) {
				return nil, env, false
			}
			gpus = append(gpus, int(n))
		}
	}
	return gpus, rest, true
}
