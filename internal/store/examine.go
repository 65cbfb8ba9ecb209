package store

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Findings are what Examine learned of a database.
type Findings struct {
	Name     string // without the password
	Warnings []string
}

// Examine finds what would keep a node from using a database, and changes nothing in it.
func Examine(ctx context.Context, url, password string) (f Findings, err error) {
	cfg, err := configure(url, password)
	if err != nil {
		return f, err
	}
	f.Name = describe(cfg)
	ctx, cancel := withDeadline(ctx, nil)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err == nil {
		defer conn.Close(ctx)
		f.Warnings, err = examine(ctx, conn)
	}
	if err != nil {
		return f, &downError{f.Name, err}
	}
	return f, nil
}

func examine(ctx context.Context, conn *pgx.Conn) (warnings []string, err error) {
	format, err := startSession(ctx, conn)
	if err != nil {
		return nil, err
	}
	var mayCreate, durable bool
	if err := conn.QueryRow(ctx, `SELECT coalesce(has_schema_privilege(current_schema(), 'CREATE'), false),
		current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'`).Scan(&mayCreate, &durable); err != nil {
		return nil, err
	}
	if format < len(postgresSteps) && !mayCreate {
		return nil, refusal("its tables cannot be made" + mustOwn)
	}
	if format > 0 && format < len(postgresSteps) {
		warnings = append(warnings, fmt.Sprintf("the database will be brought from format %d to %d, which older nodes refuse; upgrade them too", format, len(postgresSteps)))
	}
	if !durable {
		warnings = append(warnings, "PostgreSQL has `fsync` or `synchronous_commit` off, so a crash of its host can lose jobs that were accepted")
	}
	return warnings, nil
}

// Password returns the one that Connect would use, wherever it comes from.
func Password(url, password string) string {
	if cfg, err := parseURL(url); err == nil {
		return cmp.Or(password, cfg.Password)
	}
	return password
}
