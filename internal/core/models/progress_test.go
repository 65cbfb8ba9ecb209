package models

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStalledTaskReportsItsLastBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done []int64
		reporter, stop := Reporter(func(p Progress) { done = append(done, p.Done) })
		task := reporter.Start("weights", 0, 100)
		task.Add(10)
		task.Add(20)
		time.Sleep(time.Second)
		task.Add(5)
		stop()
		time.Sleep(time.Second)
		if want := []int64{0, 30}; !slices.Equal(done, want) {
			t.Errorf("reported %v, want %v", done, want)
		}
	})
}
