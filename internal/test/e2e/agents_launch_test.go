//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// cloudSecret is in every credential of a user who usually works with a cloud model.
const cloudSecret = "made-up-cloud-secret"

// cloudSettings are that user's files, below the folder "agent". They lead to an address at which nothing listens.
func cloudSettings() map[string]string {
	claude := `{"model": "claude-opus-4-1", "apiKeyHelper": "echo SECRET", "env": {"ANTHROPIC_BASE_URL": "ADDRESS", "ANTHROPIC_API_KEY": "SECRET",
		"ANTHROPIC_AUTH_TOKEN": "SECRET", "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: SECRET", "ANTHROPIC_MODEL": "cloud", "CLAUDE_CODE_USE_BEDROCK": "1"}}`
	opencode := `{"$schema": "https://opencode.ai/config.json", "model": "cloud/big", "small_model": "cloud/small",
		"agent": {"build": {"model": "cloud/big"}, "title": {"model": "cloud/small"}}, "enabled_providers": ["cloud"], "provider": {
		"cloud": {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "ADDRESS"}, "models": {"big": {}, "small": {}}},
		"drayman": {"options": {"baseURL": "ADDRESS", "apiKey": "SECRET"}}}}`
	files := map[string]string{
		"home/.claude/settings.json":       claude,
		"work/.claude/settings.local.json": claude,
		"home/.claude/.credentials.json":   `{"claudeAiOauth": {"accessToken": "SECRET", "expiresAt": 9999999999999, "scopes": ["user:inference"]}}`,
		"home/.claude.json":                `{"primaryApiKey": "SECRET"}`,
		"home/.claude/CLAUDE.md":           userInstructions,

		"home/.codex/auth.json": `{"OPENAI_API_KEY": "SECRET"}`,
		"home/.codex/AGENTS.md": userInstructions,
		"home/.codex/config.toml": "model = 'cloud'\nmodel_provider = 'drayman'\n" +
			"[model_providers.drayman]\nname = 'old'\nbase_url = 'ADDRESS'\nhttp_headers = {X-Gateway = 'SECRET'}\n",

		"home/.config/opencode/opencode.json":  opencode,
		"work/opencode.json":                   opencode,
		"home/.config/opencode/AGENTS.md":      userInstructions,
		"home/.local/share/opencode/auth.json": `{"drayman": {"type": "api", "key": "SECRET"}, "cloud": {"type": "api", "key": "SECRET"}}`,

		"home/.aider.conf.yml": "model: gpt-4o\nweak-model: gpt-4o-mini\nopenai-api-key: SECRET\nopenai-api-base: ADDRESS\n" +
			"api-key: [openai=SECRET]\nset-env: [OPENAI_API_KEY=SECRET]\nread: [../home/conventions.md]\n",
		"home/conventions.md":            userInstructions,
		"home/.aider.model.settings.yml": "- {name: aider/extra_params, extra_params: {api_base: 'ADDRESS', api_key: SECRET}}\n",
		"work/.env":                      "OPENAI_API_KEY=SECRET\nOPENAI_API_BASE=ADDRESS\nOPENAI_BASE_URL=ADDRESS\nOPENAI_ORGANIZATION=SECRET\nAIDER_MODEL=gpt-4o\n",
	}
	fill := strings.NewReplacer("SECRET", cloudSecret, "ADDRESS", "http://127.0.0.1:1")
	for name, text := range files {
		files[name] = fill.Replace(text)
	}
	return files
}

const userInstructions = "Always count the horses twice."

func TestAgentOfACloudUser(t *testing.T) {
	forAgents(t, []agent{codex, claudeCode, opencode, aider}, func(r *agentRun) {
		const key = "the-key-for-drayman"
		r.env = append(r.env, "AGENTS_KEY="+key)
		// With a tool in its script, the worker ends its reply after a few words.
		coder := r.model(script{Name: "coder", Tool: "none"}, object{"context": 131072})
		r.serve(object{"coder": coder}, object{"keys": object{"agents": object{"env": "AGENTS_KEY"}}})
		files := cloudSettings()
		for name, text := range files {
			r.write("agent/"+name, text)
		}
		r.userEnv = []string{"DRAYMAN_API_KEY=" + key, "CLAUDE_CODE_USE_VERTEX=1", "HTTP_PROXY=http://127.0.0.1:1"}
		for _, name := range strings.Fields("ANTHROPIC_API_KEY CLAUDE_CODE_OAUTH_TOKEN OPENAI_API_KEY CODEX_API_KEY AIDER_OPENAI_API_KEY") {
			r.userEnv = append(r.userEnv, name+"="+cloudSecret)
		}

		output, err := r.run()
		if err != nil {
			r.Fatalf("%v:\n%s", err, output)
		}
		r.contains(output, chatOnlyWords)
		var prompts string
		for _, e := range r.exchanges {
			if strings.Contains(fmt.Sprint(e.header, e.request), cloudSecret) {
				r.Errorf("a cloud credential was sent: %v", e.header)
			}
			if e.request != "" {
				r.equal("the model", gjson.Get(e.request, "model").Str, "coder@batch")
				prompts += e.request
			}
		}
		r.equal("the user's instructions were sent", strings.Contains(prompts, userInstructions), true)
		for name, text := range files {
			r.equal(name, r.read("agent/"+name), text)
		}
	})
}
