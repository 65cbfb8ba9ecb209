package digest

import "syscall"

func deviceAndChange(s *syscall.Stat_t) (uint64, syscall.Timespec) { return uint64(s.Dev), s.Ctimespec }
