package fleet

import (
	"maps"
	"net/netip"
	"sync"
	"testing"
	"time"
)

const ms = time.Millisecond

func node(name string, wait, run time.Duration, change ...func(*Option)) Option {
	o := Option{Node: name, Local: name == "here", Wait: wait, Run: run, Timed: true, Slots: 1}
	if wait > 0 {
		o.Busy = 1
	}
	for _, f := range change {
		f(&o)
	}
	return o
}

func TestChoose(t *testing.T) {
	holds := func(n int) func(*Option) { return func(o *Option) { o.Holds = n } }
	extra := func(n int) func(*Option) { return func(o *Option) { o.Extra = n } }
	guess := func(o *Option) { o.Timed = false }
	last := func(o *Option) { o.LastResort = true }
	wide := func(busy int) func(*Option) { return func(o *Option) { o.Slots, o.Busy = 4, busy } }
	for name, c := range map[string]struct {
		options []Option
		want    string
		sure    bool
	}{
		"an idle local node wins unasked":    {[]Option{node("b", 0, 600*ms), node("here", 0, 1000*ms)}, "here", true},
		"but not against one far quicker":    {[]Option{node("b", 0, 100*ms), node("here", 0, 1000*ms)}, "b", false},
		"whose speed is only a guess":        {[]Option{node("b", 0, 50*ms, guess), node("here", 0, 1000*ms)}, "here", true},
		"a wait loses to a free slot":        {[]Option{node("b", 0, 1000*ms), node("here", 500*ms, 1000*ms)}, "b", false},
		"even one that seems a bit slower":   {[]Option{node("b", 0, 1900*ms), node("here", 500*ms, 1000*ms)}, "b", false},
		"but not a far slower one":           {[]Option{node("b", 0, 9000*ms), node("here", 500*ms, 1000*ms)}, "here", false},
		"a slight wait is borne":             {[]Option{node("b", 0, 1000*ms), node("here", 50*ms, 1000*ms)}, "here", false},
		"a load can beat a long queue":       {[]Option{node("b", 3000*ms, 500*ms), node("here", 9000*ms, 500*ms)}, "b", false},
		"the cache's node beats an idle one": {[]Option{node("b", 0, 500*ms, holds(3)), node("here", 0, 500*ms)}, "b", true},
		"the latest turn's cache wins":       {[]Option{node("b", 0, 500*ms, holds(5)), node("here", 0, 500*ms, holds(3))}, "b", true},
		"a busy cache, if still quicker":     {[]Option{node("b", 900*ms, 500*ms, holds(3)), node("here", 0, 4000*ms)}, "b", false},
		"but not if slower":                  {[]Option{node("b", 9000*ms, 500*ms, holds(3)), node("here", 0, 4000*ms)}, "here", false},
		"what was just sent counts":          {[]Option{node("b", 0, 500*ms, extra(1)), node("c", 0, 600*ms)}, "c", false},
		"and what has ended since":           {[]Option{node("b", 500*ms, 500*ms, extra(-1)), node("c", 100*ms, 500*ms)}, "b", false},
		"of equals, the emptier":             {[]Option{node("b", 0, 500*ms, wide(3)), node("c", 0, 500*ms, wide(1))}, "c", false},
		"a last resort comes last":           {[]Option{node("b", 9000*ms, 500*ms), node("here", 0, 500*ms, last)}, "b", true},
		"and serves if nothing else does":    {[]Option{node("b", 0, 500*ms, last), node("here", 0, 500*ms, last)}, "here", true},
		"a trifle is not worth a question":   {[]Option{node("b", 0, ms), node("c", 3*ms, ms)}, "b", true},
	} {
		for range 2 { // in either order
			c.options[0], c.options[1] = c.options[1], c.options[0]
			if got, sure := Choose(c.options); got.Node != c.want || sure != c.sure {
				t.Errorf("%s: got %s, sure %t; want %s, sure %t", name, got.Node, sure, c.want, c.sure)
			}
		}
	}
}

func TestABurstSpreadsByWidthOnStaleFigures(t *testing.T) {
	var traffic Traffic
	var picks sync.WaitGroup
	sent := make([]*Sent, 24)
	idle := func() []Option {
		return []Option{
			{Node: "here", Local: true, Run: time.Second, Slots: 2}, {Node: "b", Run: time.Second, Slots: 2}, {Node: "c", Run: time.Second, Slots: 4},
		}
	}
	for i := range sent {
		picks.Go(func() { sent[i] = traffic.Pick("chat", idle(), true) })
	}
	picks.Wait()
	got := map[string]int{}
	for _, s := range sent {
		got[s.Node]++
	}
	if want := (map[string]int{"here": 7, "b": 6, "c": 11}); !maps.Equal(got, want) { // 6, 6 and 12, but for the local margin
		t.Errorf("got %v, want %v", got, want)
	}
	for _, s := range sent {
		s.End(true)
		s.End(false)
	}
	if mark, answered := traffic.Mark("c", "chat"); mark.Open() != 0 || !answered {
		t.Errorf("after the burst, c has %d open, and answered is %t", mark.Open(), answered)
	}
	if s := traffic.Pick("chat", idle(), false); s == nil || s.Node != "here" {
		t.Errorf("after the burst, got %v, want the local node", s)
	}
}

func TestConversations(t *testing.T) {
	var c Conversations
	talk := []uint64{1, 2, 3, 4, 5, 6, 7}
	find := func(model string, length int, node string, messages int, stale bool) {
		t.Helper()
		if n, m, s := c.Find(model, talk[:length]); n != node || m != messages || s != stale {
			t.Errorf("%d messages for %s: got %q, %d, stale %t", length, model, n, m, s)
		}
	}
	c.Served("chat", talk[:1], "a")
	find("chat", 2, "", 0, false) // a first turn belongs nowhere
	find("chat", 3, "a", 1, false)
	find("chat", 5, "a", 1, true)
	find("other", 3, "", 0, true)
	c.Served("chat", talk[:5], "b")
	find("chat", 7, "b", 5, false)
	for i := range uint64(2 * remembered) {
		c.Served("chat", []uint64{100 + i}, "c")
	}
	find("chat", 7, "", 0, true)
}

func TestAddress(t *testing.T) {
	ip := netip.MustParseAddr
	own := []netip.Addr{ip("127.0.0.1"), ip("fe80::1"), ip("2001:db8::5"), ip("192.0.2.5"), ip("198.51.100.5")}
	const local = "http://127.0.0.1:8090"
	for _, c := range []struct {
		site   Site
		want   string
		hidden bool
	}{
		{Site{URL: local, Listen: "0.0.0.0:8090", Seen: ip("198.51.100.5"), Own: own}, "http://198.51.100.5:8090", false},
		{Site{URL: local, Listen: ":8090", Seen: ip("127.0.0.1"), Own: own}, "http://192.0.2.5:8090", false},
		{Site{URL: local, Listen: "[::]:8090", Seen: ip("203.0.113.9"), Own: own[:3]}, "http://[2001:db8::5]:8090", false}, // behind a pooler
		{Site{URL: local, Listen: ":8090", Own: own[:2]}, local, false},
		{Site{URL: local, Listen: "127.0.0.1:8090", Seen: ip("192.0.2.5"), Own: own}, local, true},
		{Site{URL: "https://127.0.0.1:8090", Listen: ":8090", Advertise: "gpu.example.org", Own: own}, "https://gpu.example.org:8090", false},
		{Site{URL: local, Listen: ":8090", Advertise: "[2001:db8::7]:80"}, "http://[2001:db8::7]:80", false},
	} {
		if got := c.site.Address(); got != c.want || c.site.Hidden() != c.hidden {
			t.Errorf("%+v: got %s, hidden %t", c.site, got, c.site.Hidden())
		}
	}
}
