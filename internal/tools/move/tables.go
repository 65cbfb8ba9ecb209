package move

import (
	"context"
	"strings"
)

// table describes a table that both databases have.
type table struct {
	name, what string
	columns    string // those of the key come first, and the very first is text
	key        int    // the number of key columns
	changed    string // an SQL expression that grows when a row changes
	lock       string // the lock that its writers take, if any
	// wins is the SQL condition under which a row replaces one with the same key.
	// If it is empty, no row is replaced.
	wins string

	// join and extra add columns from another table. before changes a page of
	// rows before it is stored, and after stores what belongs with it.
	join, extra   string
	before, after func(*mover, context.Context, []*row) error
}

// tables lists the tables in the order in which they are moved. Those that need
// a lock come last, so that it is held briefly.
func tables() []table {
	return []table{
		{
			name: "jobs", what: "jobs", key: 1, changed: "ended_ms",
			columns: "id kind route owner model class grp note once digest place size status failures failure created_ms started_ms ended_ms ended_seq keep_ms due_ms",
			join:    "LEFT JOIN payloads USING (seq)", extra: "content_type body", before: (*mover).fitJobs, after: (*mover).payloads,
		},
		{name: "files", what: "files", key: 1, changed: "seq", columns: "id owner object", after: (*mover).contents},
		{name: "batches", what: "batches", key: 1, changed: "length(object)", columns: "id owner object class stage"},
		{name: "responses", what: "responses", key: 2, changed: "stored_ms", columns: "owner id parent status stored_ms size input output object"},
		{
			name: "results", what: "results", key: 1, changed: "stored_ms", columns: "id fingerprint model card label status stored_ms document",
			wins: "excluded.stored_ms > results.stored_ms",
		},
		{name: "recipes", what: "recipes", key: 1, changed: "saved_ms", columns: "id body saved_ms", lock: "recipes", wins: "excluded.saved_ms > recipes.saved_ms"},
		{name: "campaign_facts", what: "campaign facts", key: 1, changed: "length(facts)", columns: "source facts", lock: "campaigns"},
		{
			name: "campaign_intents", what: "campaign intents", key: 1, changed: "updated_ms", lock: "campaigns",
			columns: "id campaign edition lane config repo model card framework status reason task seen attempts failures created_ms updated_ms settled_ms detail verdict",
			// Keep the intent that got furthest, so that nothing is sent twice, but
			// never replace one that an agent is working on.
			wins: `campaign_intents.status NOT IN ('sending', 'unclear', 'active', 'recovered_active') AND
				(excluded.task <> '', excluded.attempts, excluded.updated_ms) > (campaign_intents.task <> '', campaign_intents.attempts, campaign_intents.updated_ms)`,
		},
		{
			name: "campaign_attempts", what: "campaign attempts", key: 2, changed: "ended_ms", lock: "campaigns",
			columns: "intent number campaign started_ms ended_ms status reply",
		},
		{
			name: "campaign_holds", what: "campaign back-offs", key: 1, changed: "until_ms", lock: "campaigns", columns: "lane refusals until_ms",
			wins: "excluded.until_ms > campaign_holds.until_ms",
		},
	}
}

// ofOneMachine names the tables that describe this machine, and are not moved.
const ofOneMachine = "launches digests file_digests"

func list(names string) string { return strings.Join(strings.Fields(names), ", ") }

// insert returns the statement for so many rows, which returns the keys of those that it wrote.
func (t table) insert(rows int) string {
	names := strings.Fields(t.columns)
	key, conflict := strings.Join(names[:t.key], ", "), "NOTHING"
	if t.wins != "" {
		conflict = "UPDATE SET (" + list(t.columns) + ") = (excluded." + strings.Join(names, ", excluded.") + ") WHERE " + t.wins
	}
	return "INSERT INTO " + t.name + " (" + list(t.columns) + ") VALUES " + placeholders(rows, len(names)) +
		" ON CONFLICT (" + key + ") DO " + conflict + " RETURNING " + key
}
