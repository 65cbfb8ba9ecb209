package traceparent

import (
	"net/http"
	"regexp"
	"testing"
)

func FuzzContinue(f *testing.F) {
	f.Add("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
	f.Add("01-0af7651916cd43dd8448eb211c80319c-0000000000000001-ff-more")
	form := regexp.MustCompile(`^00-[0-9a-f]{32}-[0-9a-f]{16}-0[0-3]$`)
	f.Fuzz(func(t *testing.T, sent string) {
		h := http.Header{Header: {sent}}
		next := Continue(h)
		if id := ID(h); !form.MatchString(string(next)) || id != "" && id != next.ID() || ID(http.Header{Header: {string(next)}}) == "" {
			t.Fatalf("the next hop gets %q", next)
		}
	})
}
