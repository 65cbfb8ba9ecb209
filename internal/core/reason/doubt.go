package reason

// Doubt says why an ETA is too weak to be shown as a time. It is empty for all other ETAs.
type Doubt string

// The doubts.
const (
	// Unknown means that the ETA rests on a download, a load or a first answer that has never been timed.
	Unknown Doubt = "unknown"
	// Overdue means that the request, or the load that it waits for, has already taken longer than its forecast.
	Overdue Doubt = "overdue"
)
