package llamacpp

import (
	"net/http"
	"testing"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
)

func TestBlameNamesTheProjector(t *testing.T) {
	for _, media := range []string{"image", "audio"} {
		refusal := engine.Refuse(http.StatusInternalServerError, reason.WorkerError,
			"%s input is not supported - hint: if this is unexpected, you may need to provide the mmproj", media)
		classifyRefusal(refusal, &engine.Request{Route: engine.Chat}, launch.BySetting)
		want := media + " input is not supported by this model; leave it out, or use a model whose `projector` reads it"
		if refusal.Status != http.StatusBadRequest || refusal.Error() != want {
			t.Errorf("got %d %q, want 400 %q", refusal.Status, refusal, want)
		}
	}
}
