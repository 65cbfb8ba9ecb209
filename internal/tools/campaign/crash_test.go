package campaign_test

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/modelhub/modelhubtest"
)

var errCrash = errors.New("crashed")

// chaos is a world in which agents die, and the network loses and delays what it carries.
type chaos struct {
	*world
	random *rand.Rand
	// The chances of a death at each step, and of a fault in each submission.
	deaths, faults float64
	dieAt          int // a step at which to die for certain
	steps          int
	late           []lateRequest
	processes      []*process
	count          map[string]int
}

type lateRequest struct {
	at time.Time
	*http.Request
}

// process is one life of an agent. Once it is dead, nothing that it does reaches the store or the network.
type process struct {
	*chaos
	agent         *campaign.Agent
	lanes         []campaign.Step
	dead, running bool
}

// step comes before each read and write of the store, and before and after each request.
func (p *process) step() error {
	if p.dead {
		return errCrash
	}
	p.steps++
	if p.steps == p.dieAt || p.random.Float64() < p.deaths {
		p.dead = true
		p.count["crashes"]++
		return errCrash
	}
	return nil
}

func (p *process) Driver() driver.Driver { return p.db.Driver() }

func (p *process) BeginTx(ctx context.Context, o *sql.TxOptions) (*sql.Tx, error) {
	if err := p.step(); err != nil {
		return nil, err
	}
	return p.db.BeginTx(ctx, o)
}

func (p *process) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if err := p.step(); err != nil {
		return nil, err
	}
	return p.db.QueryContext(ctx, query, args...)
}

func (p *process) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if p.step() != nil {
		query = "the process is dead"
	}
	return p.db.QueryRowContext(ctx, query, args...)
}

func (p *process) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := p.step(); err != nil {
		return nil, err
	}
	fault := ""
	if r.Method == http.MethodPost && p.random.Float64() < p.faults {
		fault = []string{"lost requests", "dropped replies", "garbled replies", "late requests", "pauses"}[p.random.IntN(5)]
		p.count[fault]++
	} else if p.random.Float64() < p.faults/8 {
		return nil, io.ErrUnexpectedEOF
	}
	switch fault {
	case "lost requests":
		return nil, io.ErrUnexpectedEOF
	case "late requests":
		body, _ := io.ReadAll(r.Body)
		late := r.Clone(context.Background())
		late.Body = io.NopCloser(bytes.NewReader(body))
		p.late = append(p.late, lateRequest{p.clock.Now().Add(time.Duration(p.random.Int64N(int64(10 * time.Minute)))), late})
		return nil, errors.Join(context.DeadlineExceeded, p.step())
	case "pauses":
		// The agent stands still for hours with its request unsent, and the other goes on.
		for range 6 {
			p.wait(time.Hour)
			p.turn()
		}
	}
	res, _ := p.service.RoundTrip(r)
	switch err := p.step(); {
	case err != nil, fault == "dropped replies":
		return nil, io.ErrUnexpectedEOF
	case fault == "garbled replies":
		res.StatusCode, res.Body = http.StatusBadGateway, io.NopCloser(strings.NewReader("<h1>Bad Gateway</h1>"))
	}
	return res, nil
}

func (c *chaos) wait(d time.Duration) {
	c.clock.pass(d)
	c.late = slices.DeleteFunc(c.late, func(r lateRequest) bool {
		due := !r.at.After(c.clock.Now())
		if due {
			res, _ := c.service.RoundTrip(r.Request)
			res.Body.Close()
		}
		return due
	})
}

// turn lets each agent that is not in the middle of something work until it rests or dies. A dead one is started again.
func (c *chaos) turn() {
	ctx := context.Background()
	for n, p := range c.processes {
		if p != nil && p.running {
			continue
		}
		if p == nil || p.dead {
			p = &process{chaos: c}
			c.wire = p
			p.agent = c.agent()
			p.agent.Store.DB, p.agent.Chance = p, c.random.Float64
			c.processes[n], p.lanes = p, p.agent.Steps()
			if err := p.agent.Discover(ctx); err != nil && !p.dead {
				c.t.Fatal(err)
			}
		}
		p.running = true
		for _, step := range p.lanes {
			for rested, err := false, error(nil); !rested && err == nil; {
				rested, _, err = step(ctx)
			}
		}
		p.running = false
	}
}

// newChaos has three models. Two frameworks share one card, so the service cannot tell their tasks apart.
func newChaos(t *testing.T, db *sql.DB, seed uint64, count map[string]int) *chaos {
	_, err := db.Exec("DELETE FROM campaign_intents; DELETE FROM campaign_attempts; DELETE FROM campaign_holds; DELETE FROM campaign_facts")
	must(t, err)
	c := &chaos{world: newWorld(t, db, 3, "a", "b"), random: rand.New(rand.NewPCG(seed, 0)), count: count, processes: make([]*process, 1)}
	c.targets = append(c.targets, target("a", "llamacpp"))
	for n := range c.targets {
		c.targets[n].ModelHub.UniquePerCard = false
	}
	c.shelf.fits = func(repo string, t campaign.Settings) bool { return repo == "org/m0" || t.Name == "a vllm" }
	c.service.Refuse("org/m2", "already submitted")
	c.service.Free("a", 1)
	return c
}

// settle ends the faults, lets everything finish, and requires exactly one task for each intent that can have one.
func (c *chaos) settle(name string) {
	c.deaths, c.faults = 0, 0
	c.service.Free("a", 99)
	c.service.Free("b", 99)
	var intents []campaign.Intent
	for round := 0; round == 0 || len(intents) == 0 || slices.ContainsFunc(intents, func(i campaign.Intent) bool { return i.Status.Open() || i.Status.Waiting() }); round++ {
		if round == 20 {
			c.t.Fatalf("%s: it never ends: %+v", name, intents)
		}
		c.wait(8 * time.Hour)
		c.finishAll()
		c.turn()
		intents = c.intents()
	}
	var tasks, passed []string
	all, _ := c.service.Tasks()
	for _, t := range all {
		tasks = append(tasks, fmt.Sprint(t.Model, " ", t.Card, " ", t.Framework, " ", t.ID))
	}
	refused := 0
	for _, i := range intents {
		switch i.Status {
		case campaign.Passed:
			passed = append(passed, fmt.Sprint(i.Model, " ", i.Card, " ", i.Framework, " ", i.Task))
		case campaign.Duplicate:
			refused++
		}
	}
	slices.Sort(tasks)
	if slices.Sort(passed); len(intents) != 9 || len(tasks) != 4 || refused != 1 || !slices.Equal(tasks, passed) {
		c.t.Fatalf("%s: %d intents, %d refused\nthe service has %q\nthe store has   %q", name, len(intents), refused, tasks, passed)
	}
}

func TestACrashAtEveryStep(t *testing.T) {
	long(t)
	db, count := openStore(t), map[string]int{}
	for step := 1; ; step++ {
		c := newChaos(t, db, 0, count)
		c.dieAt = step
		c.turn()
		if c.settle(fmt.Sprint("a crash at step ", step)); c.steps < step {
			break
		}
	}
	if t.Log(count); count["crashes"] < 80 {
		t.Errorf("only %v", count)
	}
}

func seededRuns(t *testing.T, runs int) {
	db, count := openStore(t), map[string]int{}
	for seed := range runs {
		c := newChaos(t, db, uint64(seed), count)
		c.deaths, c.faults, c.processes = 0.04*c.random.Float64(), 0.6, make([]*process, 1+seed%2)
		for range 8 {
			c.turn()
			c.wait(time.Duration(c.random.Int64N(int64(12 * time.Minute))))
			if c.service.Free([]string{"a", "b"}[c.random.IntN(2)], 2); c.random.IntN(3) == 0 {
				c.service.Change(func(t *modelhubtest.Task) { t.Status = "success" })
			}
		}
		c.settle(fmt.Sprint("seed ", seed))
	}
	if t.Log(runs, "runs:", count); runs >= 30 && len(count) != 6 {
		t.Errorf("not every fault occurred: %v", count)
	}
}

func TestCrashesAndLostReplies(t *testing.T) {
	long(t)
	seededRuns(t, 30)
}

func TestSoakCrashesAndLostReplies(t *testing.T) {
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("the 1,000 seeded runs are for `make soak`")
	}
	seededRuns(t, 1000)
}
