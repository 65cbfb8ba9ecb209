// Package e2e tests a real drayman process from outside, as its users meet it.
//
// The test binary runs itself as drayman and as the scripted worker, so nothing is built and the race
// detector covers both. Tests assert on order and counts from the workers' journal, never on speed.
package e2e
