package scripted

import "os"

const sickSuffix = ".sick"

// Sicken has a journal's workers answer 500 to all inference until Cure. They still pass their health checks.
func Sicken(journal string) error { return os.WriteFile(journal+sickSuffix, nil, 0o600) }

// Cure ends what Sicken began.
func Cure(journal string) error { return os.Remove(journal + sickSuffix) }

func (w *Worker) sick() bool {
	_, err := os.Stat(w.script.Journal + sickSuffix)
	return err == nil
}
