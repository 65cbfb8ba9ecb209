package agent

import "errors"

// configureAider uses flags, which outrank the user's .aider.conf.yml and .env files.
func configureAider(s *setup) error {
	name := "openai/" + s.Model
	s.env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True" // or a price list is fetched at each start
	if s.Authority != "" {
		s.env["SSL_CERT_FILE"] = s.Authority
	}
	// aider lets .env files replace its environment, and reads this one last.
	envFile, err := s.write("key.env", []byte("OPENAI_API_KEY=${"+keyVar+"}\nOPENAI_ORGANIZATION=\n"))
	if err != nil {
		return err
	}
	s.args = []string{
		"--model=" + name, "--weak-model=" + name, "--editor-model=" + name,
		"--env-file=" + envFile, "--openai-api-base=" + s.URL + "/v1",
		// A flag on the command line hides the same key in a settings file. These four may hold cloud keys there.
		"--openai-api-key=", "--anthropic-api-key=", "--api-key=drayman_unused=", "--set-env=OPENAI_BASE_URL=" + s.URL + "/v1",
		"--no-analytics", "--no-check-update", "--no-show-release-notes",
	}
	metadata := object{"litellm_provider": "openai", "mode": "chat", "input_cost_per_token": 0, "output_cost_per_token": 0}
	if s.Context > 0 {
		metadata["max_input_tokens"] = s.Context
		metadata["max_output_tokens"] = s.replyTokens()
	}
	// The user's entry of this name applies to every model, and may have another address and key. An empty one replaces it.
	forEveryModel := object{"name": "aider/extra_params", "extra_params": object{}}
	return errors.Join(
		s.passJSON("--model-metadata-file", "metadata.json", object{name: metadata}),
		s.passJSON("--model-settings-file", "settings.yml", []object{forEveryModel}),
	)
}
