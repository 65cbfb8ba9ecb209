package recipe

import (
	"strings"
	"testing"

	"drayman/internal/config"
)

func TestOnlyTuningFlagsAndListedOnesAreTrusted(t *testing.T) {
	trusted := strings.Fields("--lora /srv/a.gguf --jinja")
	for args, want := range map[string]bool{
		"":                                       true,
		"-t 4 --flash_attn on -ctk q8_0 -ngl -1": true,
		"--no-mmap --tensor-split 0.5,0.5":       true,
		"--jinja -t 1 --lora /srv/a.gguf":        true,
		"--lora /srv/b.gguf":                     false,
		"--lora /srv/a.gguf /srv/b.gguf":         false,
		"--threads 1 --log-file notes":           false,
		"--threads ${env.SECRET}":                false,
		"--threads=/srv/b":                       false,
		"threads 1":                              false,
	} {
		if flag := UntrustedFlag(strings.Fields(args), trusted); (flag == "") != want {
			t.Errorf("%q: the untrusted flag is %s", args, flag)
		}
	}
}

func TestARecipeIsTrustedByItsContent(t *testing.T) {
	builtIn := BuiltIn()[0]
	for _, r := range []Recipe{builtIn, {Engine: LlamaCpp, Args: []string{"--threads", "4"}}} {
		if err := r.CheckTrust(config.Trust{}); err != nil {
			t.Errorf("%+v: %v", r, err)
		}
	}
	edited := builtIn
	edited.Model = "someone/else"
	for _, r := range []Recipe{
		edited,
		{Engine: VLLM, Model: "/srv/private"},
		{Engine: LlamaCpp, Origin: Tuned, Args: []string{"--lora", "/srv/a.gguf"}},
		{Engine: LlamaCpp, Env: map[string]string{"LLAMA_ARG_MODEL": "/srv/a.gguf"}},
		{Engine: LlamaCpp, ConfigPath: "a.yaml"},
	} {
		if err := r.CheckTrust(config.Trust{}); err == nil || !strings.Contains(err.Error(), r.digest()) {
			t.Errorf("%+v: %v", r, err)
		}
		trust := config.Trust{Recipes: []string{r.digest()}}
		if err := r.CheckTrust(trust); err != nil {
			t.Errorf("with its digest: %v", err)
		}
		r.Args = append([]string{"--verbose"}, r.Args...)
		if r.CheckTrust(trust) == nil {
			t.Errorf("%+v is trusted although it has changed", r)
		}
	}
}
