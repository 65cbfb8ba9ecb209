// Package report turns stored intents into counts, waste and the matrix of models by hardware. It holds one
// model at a time, whatever the size of the campaign.
package report

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drayman/internal/text/phrase"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/campaign"
)

// Version is the version of the report's JSON format.
const Version = 1

const mostTried = 5

// Summary is where a campaign stands.
type Summary struct {
	Version  int                     `json:"version"`
	Campaign string                  `json:"campaign,omitempty"` // empty for all
	Intents  int                     `json:"intents"`
	Models   int                     `json:"models"`
	Pairs    int                     `json:"pairs"` // of model and card
	Statuses map[campaign.Status]int `json:"statuses"`
	Waste    Waste                   `json:"waste"`
	Columns  []Column                `json:"hardware"`
	Waits    []campaign.Wait         `json:"backing_off,omitempty"`
	Fleet    []campaign.Backlog      `json:"fleet,omitempty"`
}

// Waste compares the submissions made with the tasks that they created. Each
// line of another agent's journal counts as one attempt.
type Waste struct {
	Attempts  int     `json:"attempts"`
	Tasks     int     `json:"tasks"`   // that those attempts made
	Wasted    int     `json:"wasted"`  // attempts that made none
	Repeats   int     `json:"repeats"` // attempts after the first for a model and card
	MostTried []Tried `json:"most_tried"`
}

// Tried is a model that was tried more than once on some card.
type Tried struct {
	Model    string `json:"model"`
	Attempts int    `json:"attempts"`
}

// Column is a card under a framework. Target tells apart two targets that share those.
type Column struct {
	Card      string                  `json:"card"`
	Framework string                  `json:"framework"`
	Target    string                  `json:"target,omitempty"`
	Attempts  int                     `json:"attempts"`
	Tasks     int                     `json:"tasks"`
	Statuses  map[campaign.Status]int `json:"statuses"`
}

// Label names a column for people.
func (c Column) Label() string {
	label := strings.TrimSuffix(c.Card+"/"+c.Framework, "/")
	if c.Target != "" {
		label += "/" + c.Target
	}
	return label
}

type place struct{ card, framework, target string }

// Summarise counts a campaign's intents, or all if the name is empty.
func Summarise(ctx context.Context, store campaign.Store, name string, now time.Time) (*Summary, error) {
	s := &Summary{Version: Version, Campaign: name, Statuses: map[campaign.Status]int{}, Waste: Waste{MostTried: []Tried{}}}
	columns := map[place]*Column{}
	err := store.ByModel(ctx, name, func(intents []campaign.Intent) error {
		s.add(intents, columns)
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.Waste.Wasted, s.Columns = s.Waste.Attempts-s.Waste.Tasks, arrange(columns)
	s.Fleet, err = store.Backlogs(ctx, name)
	if err != nil {
		return nil, err
	}
	s.Waits, err = store.Waits(ctx, name, now)
	return s, err
}

// Name resolves a stored campaign's name, or the path of a campaign file, to
// the name. An empty word means all campaigns.
func Name(ctx context.Context, store campaign.Store, word string) (string, error) {
	if word == "" {
		return "", nil
	}
	names, err := store.Names(ctx)
	if err != nil || slices.Contains(names, word) {
		return word, err
	}
	if ext := strings.ToLower(filepath.Ext(word)); ext == ".yaml" || ext == ".yml" {
		f, err := campaign.Load(word)
		if err != nil {
			return "", err
		}
		return f.Name, nil
	}
	return "", fmt.Errorf("the state folder has no campaign %q%s", word,
		cmp.Or(suggest.Hint(word, names), "; it has: "+cmp.Or(strings.Join(names, ", "), "none yet")))
}

func (s *Summary) add(intents []campaign.Intent, columns map[place]*Column) {
	attempts, byCard := 0, map[string]int{}
	for _, i := range intents {
		at := place{i.Card, i.Framework, i.Target}
		if columns[at] == nil {
			columns[at] = &Column{Card: i.Card, Framework: i.Framework, Target: i.Target, Statuses: map[campaign.Status]int{}}
		}
		c := columns[at]
		c.Statuses[i.Status]++
		s.Statuses[i.Status]++
		c.Attempts, attempts, byCard[i.Card] = c.Attempts+i.Attempts, attempts+i.Attempts, byCard[i.Card]+i.Attempts
		if i.Task != "" && i.Attempts > 0 {
			c.Tasks++
			s.Waste.Tasks++
		}
	}
	repeats := 0
	for _, n := range byCard {
		repeats += max(n-1, 0)
	}
	s.Intents, s.Models, s.Pairs = s.Intents+len(intents), s.Models+1, s.Pairs+len(byCard)
	w := &s.Waste
	w.Attempts, w.Repeats = w.Attempts+attempts, w.Repeats+repeats
	if repeats > 0 {
		w.MostTried = append(w.MostTried, Tried{intents[0].Model, attempts})
		slices.SortStableFunc(w.MostTried, func(a, b Tried) int { return b.Attempts - a.Attempts })
		w.MostTried = w.MostTried[:min(len(w.MostTried), mostTried)]
	}
}

// arrange sorts the columns, and names targets only where two have one card and framework.
func arrange(found map[place]*Column) []Column {
	named := map[place]int{}
	for at := range found {
		if at.target != "" {
			named[place{at.card, at.framework, ""}]++
		}
	}
	columns := []Column{}
	for _, c := range slices.SortedFunc(maps.Values(found), func(a, b *Column) int {
		return cmp.Or(strings.Compare(strings.ToLower(a.Card), strings.ToLower(b.Card)), strings.Compare(a.Label(), b.Label()))
	}) {
		if named[place{c.Card, c.Framework, ""}] < 2 {
			c.Target = ""
		}
		n := slices.IndexFunc(columns, func(other Column) bool { return other.Label() == c.Label() })
		if n < 0 {
			columns = append(columns, *c)
			continue
		}
		columns[n].Attempts += c.Attempts
		columns[n].Tasks += c.Tasks
		for status, count := range c.Statuses {
			columns[n].Statuses[status] += count
		}
	}
	return columns
}

// ByCount returns the statuses, the commonest first.
func ByCount(counts map[campaign.Status]int) []campaign.Status {
	return slices.SortedFunc(maps.Keys(counts), func(a, b campaign.Status) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
}

// Tally is counts on one line, such as "3 passed, 1 failed".
func Tally(counts map[campaign.Status]int) string {
	var parts []string
	for _, status := range ByCount(counts) {
		parts = append(parts, fmt.Sprint(counts[status], " ", status))
	}
	return strings.Join(parts, ", ")
}

// Headline says how large the campaign is.
func (s *Summary) Headline() string {
	return fmt.Sprintf("%s for %s, in %s", phrase.Count(s.Intents, "intent"), phrase.Count(s.Models, "model"), phrase.Count(s.Pairs, "model and card pair"))
}

func (w Waste) String() string {
	if w.Attempts == 0 {
		return "Nothing has been submitted."
	}
	return fmt.Sprintf("%s made %s. Wasted: %d (%.0f%%). Repeats of a model and card: %d.",
		phrase.Count(w.Attempts, "attempt"), phrase.Count(w.Tasks, "task"), w.Wasted, 100*float64(w.Wasted)/float64(w.Attempts), w.Repeats)
}
