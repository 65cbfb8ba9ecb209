package peer

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/ticket"
	"drayman/internal/fleet"
)

// longestPatience is the longest that a node may be silent before a request with no reply yet is sent elsewhere. Once
// the caller has part of the reply, giving up costs more, so the limit is then the lease.
const longestPatience = 3 * time.Second

// Scheduler is the part of this node's scheduler that routing needs.
type Scheduler interface {
	ticket.Admitter
	Forecast(ticket.Ask) (ticket.Forecast, error)
}

// Options are what a Service needs.
type Options struct {
	Member    *fleet.Member
	Identity  Identity
	Scheduler Scheduler
	Config    func() *config.Config
}

// Service sends requests to other nodes, and serves those that they send. It implements api.Fleet.
type Service struct {
	Options
	conversations fleet.Conversations
	transport     *http.Transport
	caps          caps
	greeted       sync.Map // has a fleet.Peer as a key while a greeting to it is in flight
	asking        sync.Map // fleet.Peer to *question

	forwarded, received, retried atomic.Int64 // see Counts
	openForwards                 atomic.Int64 // see Counts.OpenForwards
	open                         atomic.Int64 // requests on links, in either direction
}

// New returns a service, which calls no node until Run.
func New(o Options) *Service {
	s := &Service{Options: o}
	s.transport = &http.Transport{DialContext: s.dial, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute, DisableCompression: true}
	return s
}

// Counts are the numbers of requests exchanged with other nodes since the start.
type Counts struct {
	Forwarded, Received int64
	Retried             int64 // times that a request was tried on a further node
	// OpenForwards is the number of requests that this node has forwarded and that have not ended. A drain waits for
	// them. Those that arrived during the drain are not counted, or a steady flow of requests would keep it from ending.
	OpenForwards int64
}

// Counts returns the current counts.
func (s *Service) Counts() Counts {
	return Counts{Forwarded: s.forwarded.Load(), Received: s.received.Load(), Retried: s.retried.Load(), OpenForwards: s.openForwards.Load()}
}

func (s *Service) patience() time.Duration { return min(s.Member.Lease, longestPatience) }

// Routes returns the route that other nodes connect to. It needs no API key, because each node proves its own key
// in the handshake.
func (s *Service) Routes() []api.Route {
	return []api.Route{
		{Pattern: path, Access: api.NoKey, Serve: s.serve},
		{Pattern: path + "/", Access: api.NoKey, Serve: s.serve}, // which refuses these paths
	}
}

// Config returns the configuration with every node's models in it.
func (s *Service) Config(own *config.Config) *config.Config { return s.Member.Config(own) }

// Describe returns what the other nodes report about a model that this one does not have.
func (s *Service) Describe(model string) (api.ModelInfo, bool) {
	m, ok := s.Member.Describe(model)
	return api.ModelInfo{Kind: m.Kind, Context: m.Context, Loaded: m.State == "ready", RawVectors: m.RawVectors}, ok
}

// Run greets every node at each heartbeat until ctx ends. That keeps a link ready, finds a node that cannot
// be reached before a request does, and keeps the figures fresh while the database is down.
func (s *Service) Run(ctx context.Context) {
	var greetings sync.WaitGroup
	tick := time.NewTicker(s.Member.Beat())
	defer tick.Stop()
	for ctx.Err() == nil {
		for _, to := range s.Member.Peers() {
			if _, busy := s.greeted.LoadOrStore(to, nil); !busy {
				greetings.Go(func() {
					defer s.greeted.Delete(to)
					s.greet(ctx, to, greeting{})
				})
			}
		}
		select {
		case <-tick.C:
		case <-s.Member.News():
		case <-ctx.Done():
		}
	}
	greetings.Wait()
	s.transport.CloseIdleConnections()
}

func (s *Service) greet(ctx context.Context, to fleet.Peer, g greeting) {
	var report fleet.Report
	if err := s.call(ctx, to, helloRoute, g, &report); err == nil {
		s.Member.Heard(to, report)
	} else if ctx.Err() == nil {
		s.Member.Missed(to, err)
	}
}

// Announce has the other nodes read the table now, and waits briefly for them. One that does not hear
// reads it at its next heartbeat.
func (s *Service) Announce(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.patience()/2)
	defer cancel()
	var greetings sync.WaitGroup
	for _, to := range s.Member.Peers() {
		greetings.Go(func() { s.greet(ctx, to, greeting{Refresh: true}) })
	}
	greetings.Wait()
}

// Settle waits until no request to or from another node is open, or the limit has passed. Zero means no limit.
func (s *Service) Settle(limit time.Duration) {
	for deadline := time.Now().Add(limit); s.open.Load() > 0 && (limit == 0 || time.Now().Before(deadline)); {
		time.Sleep(10 * time.Millisecond)
	}
}
