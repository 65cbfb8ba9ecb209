package pyserver

import (
	"cmp"
	"context"
	"strings"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/engine"
)

// Adopt completes the launch of a `cmd` model with what its command line says. keepSlots says that the user has set `slots`.
func (s *Server) Adopt(l *launch.Launch, keepSlots bool) {
	var args Args
	for _, word := range l.Command { // the server may be started inside `sh -c '…'`
		args = append(args, strings.Fields(word)...)
	}
	if slots := args.count(s.Flags.Slots); slots > 0 && !keepSlots {
		l.Slots = min(slots, maxSlots)
	}
	l.Context = cmp.Or(l.Context, args.count(s.Flags.Context))
	if launch.ContainerClient(l.Command) == "" { // the memory of a sleeping container cannot be measured
		s.SleepOfCommand(l, args)
	}
}

// maxSlots is the most that `slots` may be.
const maxSlots = 4096

// surveyTimeout bounds the questions to a server. vLLM takes some seconds to describe itself the first time.
const surveyTimeout = 20 * time.Second

// Survey completes the launch of a `url` model with what its server reports. If the server does not answer, the launch
// is returned unchanged.
func (s *Server) Survey(ctx context.Context, l launch.Launch) launch.Launch {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	at := launch.Endpoint{URL: l.URL, Token: l.Token}
	models, err := engine.Get(ctx, at, "/v1/models")
	if err != nil {
		return l
	}
	l.Context = cmp.Or(l.Context, int(models.Get("data.0.max_model_len").Int()))
	l.Sleep = s.SleepOfServer(ctx, at)
	return l
}
