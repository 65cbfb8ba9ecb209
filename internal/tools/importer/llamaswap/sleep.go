package llamaswap

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/tools/importer"
)

// sleepEndpoints converts the sleep settings of llmsnap, a fork of llama-swap.
// It returns nil if there are none to carry over.
func (c *conversion) sleepEndpoints(src source) (keys importer.Map) {
	if !src.sleep.set() && !src.wake.set() {
		return nil
	}
	if mode := strings.ToLower(c.text(src.scope, src.sleepMode)); mode != "enable" {
		c.note(importer.Dropped, src.at, "its sleepEndpoints and wakeEndpoints are not in use, since `sleepMode` is not enable")
		return nil
	}
	sleep, sleepLimit := c.endpoints(src.scope, src.sleep)
	wake, wakeLimit := c.endpoints(src.scope, src.wake)
	if sleep == nil || wake == nil {
		c.note(importer.Dropped, src.sleepMode, "sleep needs both sleepEndpoints and wakeEndpoints, whole; the model is stopped instead")
		return nil
	}
	keys.Add("sleep", sleep)
	keys.Add("wake", wake)
	if limit := max(sleepLimit, wakeLimit); limit > 0 {
		keys.Add("sleep_timeout", importer.Seconds(limit))
	}
	return keys
}

// endpoints converts a list of HTTP requests, or returns nil if one cannot be
// carried over. seconds is their total time limit, or zero if one has none.
func (c *conversion) endpoints(s scope, list item) (steps []string, seconds int) {
	limited := true
	for _, it := range c.items(list) {
		var route, method, body, timeout item
		c.read(it, readers{"endpoint": into(&route), "method": into(&method), "body": into(&body), "timeout": into(&timeout)})
		verb := strings.ToUpper(cmp.Or(c.text(s, method), "POST"))
		target := "/" + strings.TrimPrefix(strings.TrimSpace(c.text(s, route)), "/")
		var compact bytes.Buffer
		if body.set() {
			text, _ := c.expand(s, body, body.Block())
			if strings.TrimSpace(text) != "" && json.Compact(&compact, []byte(withEnv(text))) != nil {
				c.note(importer.Dropped, body, "it is not JSON")
				return nil, 0
			}
		}
		if !route.set() || strings.ContainsAny(target, " \t") || !slices.Contains([]string{"GET", "POST", "PUT", "PATCH"}, verb) {
			c.note(importer.Dropped, it, "it needs an `endpoint` such as /sleep, and GET, POST, PUT or PATCH as its `method`")
			return nil, 0
		}
		step := strings.TrimSpace(verb + " " + target + " " + compact.String())
		if !c.settled(it, step) {
			return nil, 0
		}
		limit := cmp.Or(c.number(s, timeout, 0), c.sleepLimit)
		steps, seconds, limited = append(steps, step), seconds+limit, limited && limit > 0
	}
	if !limited {
		return steps, 0
	}
	return steps, seconds
}

// wrapped is a vLLM that llama-swap starts, wakes and puts to sleep through its vllm-wrapper.
type wrapped struct {
	command []string
	address string
	sleep   importer.Map
}

// unwrapVLLM removes vllm-wrapper from a command. The wrapper's stop command
// leaves vLLM asleep but running, and drayman would then kill it.
func (c *conversion) unwrapVLLM(src source, words, stop []string) (wrapped, bool) {
	runs := func(command []string, verb string) bool {
		return len(command) > 1 && path.Base(command[0]) == "vllm-wrapper" && command[1] == verb
	}
	if !runs(words, "serve") || !runs(stop, "sleep") {
		return wrapped{}, false
	}
	var w wrapped
	own := words
	if at := slices.Index(words, "--"); at >= 0 {
		own, w.command = words[:at], words[at+1:]
	}
	w.address = flagValue(own, "--vllm-url", "-vllm-url")
	// Any other command may start vLLM through a service manager or a container,
	// where only the wrapper can reach it.
	direct := len(w.command) > 0 && (path.Base(w.command[0]) == "vllm" || strings.HasPrefix(path.Base(w.command[0]), "python"))
	if !direct || w.address == "" || strings.Contains(strings.Join(w.command, " "), launch.PortVar) {
		c.note(importer.ToDo, src.cmd, "drayman ends every process that this command starts when it stops the model; to keep vLLM asleep, start it without the wrapper, and set `sleep` and `wake`")
		return wrapped{}, false
	}
	level := cmp.Or(flagValue(stop, "--sleep-level", "-sleep-level"), "1")
	wake := []string{"POST /wake_up"}
	if level == "2" { // the weights were dropped
		wake = append(wake, `POST /collective_rpc {"method":"reload_weights"}`, "POST /reset_prefix_cache")
	}
	w.sleep.Add("sleep", "POST /sleep?level="+level)
	w.sleep.Add("wake", wake)
	c.note(importer.Changed, src.cmd, "drayman starts vLLM and puts it to sleep itself, without vllm-wrapper")
	return w, true
}
