package report

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"drayman/internal/tools/campaign"
	page "drayman/internal/tools/report"
)

// Row is one model. It has a cell for each of the summary's columns, nil where the model has no intent.
type Row struct {
	Model string  `json:"model"`
	Cells []*Cell `json:"cells"`
}

// Cell is a model's status on one kind of hardware.
type Cell struct {
	Status   campaign.Status   `json:"status"`
	Reason   string            `json:"reason,omitempty"`
	Revision string            `json:"revision,omitempty"`
	Task     string            `json:"task,omitempty"`
	Attempts int               `json:"attempts"` // of all its intents
	Verdict  *campaign.Verdict `json:"verdict,omitempty"`

	rank int
}

// rank orders a cell's intents. The highest is shown: the agent's latest, or
// else the imported one that got furthest.
func rank(i campaign.Intent) int {
	switch {
	case i.Status == campaign.Withdrawn:
		return 0
	case i.Status == campaign.Duplicate && i.Attempts == 0: // another intent has the task
		return 2
	case !i.Imported():
		return 5
	case i.Status.Ended():
		return 4
	case i.Task != "":
		return 3
	case i.Status.Refused():
		return 2
	}
	return 1
}

// Matrix is a summary with the store that its rows come from.
type Matrix struct {
	*Summary
	Store campaign.Store
}

// Rows visits the models in the order of their names.
func (m Matrix) Rows(ctx context.Context, visit func(Row) error) error {
	return m.Store.ByModel(ctx, m.Campaign, func(intents []campaign.Intent) error {
		row := Row{intents[0].Model, make([]*Cell, len(m.Columns))}
		for _, i := range intents {
			n := m.column(i)
			if n < 0 { // an agent has added it since the summary
				continue
			}
			cell := cmp.Or(row.Cells[n], &Cell{})
			if rank(i) >= cell.rank {
				cell = &Cell{i.Status, m.reason(i), i.Revision, i.Task, cell.Attempts, i.Verdict, rank(i)}
			}
			cell.Attempts += i.Attempts
			row.Cells[n] = cell
		}
		return visit(row)
	})
}

// reason returns an intent's reason, or why its nodes are stalled if it waits
// for one.
func (m Matrix) reason(i campaign.Intent) string {
	for _, b := range m.Fleet {
		if b.Stalled != "" && b.Holds(i) {
			return b.Stalled
		}
	}
	return i.Reason
}

func (m Matrix) column(i campaign.Intent) int {
	for _, target := range []string{i.Target, ""} {
		if n := slices.IndexFunc(m.Columns, func(c Column) bool { return c.Card == i.Card && c.Framework == i.Framework && c.Target == target }); n >= 0 {
			return n
		}
	}
	return -1
}

// Header names the model's column and each of the others.
func (m Matrix) Header() []string {
	header := []string{"model"}
	for _, c := range m.Columns {
		header = append(header, c.Label())
	}
	return header
}

// Texts returns the model and its statuses.
func (r Row) Texts() []string {
	texts := []string{r.Model}
	for _, cell := range r.Cells {
		texts = append(texts, string(cmp.Or(cell, &Cell{}).Status))
	}
	return texts
}

// JSON writes the summary, with the rows under "matrix". It leaves out logs and receipts.
func (m Matrix) JSON(ctx context.Context, w io.Writer) error {
	head, err := json.MarshalIndent(m.Summary, "", "  ")
	if err != nil {
		return err
	}
	out, comma := bufio.NewWriter(w), ""
	fmt.Fprintf(out, "%s,\n  \"matrix\": [", strings.TrimSuffix(string(head), "\n}"))
	err = m.Rows(ctx, func(r Row) error {
		for _, cell := range r.Cells {
			if cell != nil && cell.Verdict != nil {
				cell.Verdict.Log, cell.Verdict.Receipt = "", nil
			}
		}
		line, err := json.Marshal(r)
		fmt.Fprintf(out, "%s\n    %s", comma, line)
		comma = ","
		return err
	})
	fmt.Fprint(out, "\n  ]\n}\n")
	return cmp.Or(err, out.Flush())
}

// CSV writes the matrix for a spreadsheet.
func (m Matrix) CSV(ctx context.Context, w io.Writer) error {
	rows := [][]string{m.Header()}
	if err := m.Rows(ctx, func(r Row) error { rows = append(rows, r.Texts()); return nil }); err != nil {
		return err
	}
	return page.WriteCSV(w, rows)
}
