package fleet

import (
	"strings"
	"testing"

	"drayman/internal/config"
	"drayman/internal/model/hub"
	"drayman/internal/tools/campaign"
)

func TestACheckNamesOnlyWhatTheNodeTrusts(t *testing.T) {
	trust := config.Trust{Folders: []string{"/srv/models"}, Args: []string{"--lora", "/srv/a.gguf"}}
	repo := hub.Source{Hub: hub.HuggingFace, Repo: "org/repo"}
	for _, c := range []struct {
		source     hub.Source
		file, args string
		setting    string // that the refusal names
	}{
		{repo, "a.gguf", "--threads 2 --lora /srv/a.gguf", ""},
		{repo, "", "--lora /srv/b.gguf", "fleet.trust.args"},
		{hub.Source{Path: "/srv/models/a"}, "q4/a.gguf", "", ""},
		{hub.Source{Path: "/srv/models-old/a.gguf"}, "", "", "fleet.trust.folders"},
		{hub.Source{Path: "/srv/models/link/../a.gguf"}, "", "", "fleet.trust.folders"},
		{hub.Source{Path: "/srv/models/..:a.gguf"}, "", "", "fleet.trust.folders"},
		{hub.Source{Path: "/srv/models", Select: "../a.gguf"}, "", "", "fleet.trust.folders"},
		{hub.Source{Path: "/srv/models"}, "../a.gguf", "", "fleet.trust.folders"},
		{hub.Source{Path: "srv/models/a.gguf"}, "", "", "fleet.trust.folders"},
	} {
		settings := campaign.Settings{Local: campaign.Local{Args: strings.Fields(c.args)}}
		v := Untrusted(trust, settings, campaign.Request{Candidate: campaign.Candidate{Source: c.source}, File: c.file})
		if (v == nil) != (c.setting == "") || v != nil && !strings.Contains(v.Cause, c.setting) {
			t.Errorf("%+v: %+v", c, v)
		}
	}
}
