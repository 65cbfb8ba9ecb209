package agent

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"strconv"

	"drayman/internal/text/textfile"
)

// claudeGoodContext is the smallest context in which Claude Code can compact ahead of time. It keeps 13,000 tokens
// and a reply's worth free, and its own instructions take about 14,000.
const claudeGoodContext = 65536

// claudeModelVars name the model of each role, and what each alias such as "haiku" stands for.
var claudeModelVars = []string{
	"ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL",
	"ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_FABLE_MODEL",
}

// claudeGuards are the user's settings that limit what Claude Code may do. They hold under drayman too.
var claudeGuards = []string{"permissions", "sandbox", "hooks", "disableAllHooks", "disabledMcpjsonServers"}

// configureClaude gives Claude Code a folder of its own. In the user's folder it would find their login,
// and it would save its state and the model's name there.
func configureClaude(s *setup) error {
	maps.Copy(s.env, environment{
		"CLAUDE_CONFIG_DIR":    s.Dir,
		"ANTHROPIC_BASE_URL":   s.URL,
		"ANTHROPIC_AUTH_TOKEN": s.Key, // unlike ANTHROPIC_API_KEY, it is used without a question
		// With this, a project's settings cannot replace the address, the key or the models.
		"CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST":                 "1",
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC":             "1", // telemetry, error reports and updates
		"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
	})
	for _, name := range claudeModelVars {
		s.env[name] = s.Model
	}
	s.env["CLAUDE_CODE_SUBAGENT_MODEL_FORCE"] = "1" // also for a subagent that names a model of its own
	if s.Context > 0 {
		s.env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = strconv.Itoa(s.Context)
		s.env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = strconv.Itoa(s.replyTokens())
	}
	if s.Context < claudeGoodContext {
		// It would compact after almost every turn. With this, it waits until drayman says that a prompt is too long.
		s.env["CLAUDE_CODE_DISABLE_UNKNOWN_MODEL_WINDOW_ENFORCEMENT"] = "1"
	}
	if s.Authority != "" {
		s.env["NODE_EXTRA_CA_CERTS"] = s.Authority
	}

	userDir := s.userDir("CLAUDE_CONFIG_DIR", ".claude")
	settings, err := readClaudeGuards(filepath.Join(userDir, "settings.json"))
	if err != nil {
		return err
	}
	settings["apiKeyHelper"] = "" // a project's helper would fetch a cloud key
	return errors.Join(
		s.passJSON("--settings", "settings.json", settings),
		s.link(userDir, "CLAUDE.md", "rules", "skills", "commands", "agents"),
		// The welcome screens need to reach Anthropic.
		s.seed(".claude.json", `{"hasCompletedOnboarding": true}`),
		// Claude Code would otherwise begin in auto mode, in which the local model approves its own commands.
		s.seed("settings.json", `{"permissions": {"defaultMode": "default"}}`),
	)
}

func readClaudeGuards(path string) (object, error) {
	var all map[string]json.RawMessage
	err := textfile.ReadJSON(path, maxSettings, &all)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, textfile.ErrEmpty) {
		return nil, err
	}
	guards := object{}
	for _, key := range claudeGuards {
		if value, ok := all[key]; ok {
			guards[key] = value
		}
	}
	return guards, nil
}
