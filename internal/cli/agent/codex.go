package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"drayman/internal/sys/atomicfile"
)

// configureCodex gives Codex a folder of its own. In the user's folder it would find their login,
// and it would save the model's name in their config.toml.
func configureCodex(s *setup) error {
	s.env["CODEX_HOME"] = s.Dir
	if s.Authority != "" {
		s.env["CODEX_CA_CERTIFICATE"] = s.Authority
	}
	settings := []string{
		fmt.Sprintf("model=%q", s.Model),
		fmt.Sprintf("review_model=%q", s.Model),
		`model_provider="drayman"`,
		fmt.Sprintf(`model_providers.drayman={name="drayman", base_url=%q, env_key=%q}`, s.URL+"/v1", keyVar),
		"check_for_update_on_startup=false",
		"analytics.enabled=false",
		"feedback.enabled=false",
		`otel.metrics_exporter="none"`,
		"features.plugins=false", // their catalogue is fetched at each start
	}
	if s.Context > 0 {
		settings = append(settings, fmt.Sprint("model_context_window=", s.Context))
	}
	for _, setting := range settings {
		s.args = append(s.args, "--config", setting)
	}
	userDir := s.userDir("CODEX_HOME", ".codex")
	return errors.Join(
		s.link(userDir, "AGENTS.md", "prompts"),
		copyCodexRules(userDir, s.Dir),
		// If Codex is ever run in this folder without the flags, it stops for want of this provider instead of calling OpenAI.
		s.seed("config.toml", `model_provider = "drayman"`),
	)
}

// copyCodexRules puts the user's rules for commands into one file. They are not linked, because Codex adds to them.
func copyCodexRules(userDir, dir string) error {
	entries, err := os.ReadDir(filepath.Join(userDir, "rules"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var rules []byte
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".rules") {
			continue
		}
		text, err := os.ReadFile(filepath.Join(userDir, "rules", entry.Name()))
		if err != nil {
			return err
		}
		rules = append(append(rules, text...), '\n')
	}
	if err := os.MkdirAll(filepath.Join(dir, "rules"), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, "rules", "user.rules"), rules, 0o600)
}
