package timeline

// ring keeps the latest records, which never change once they are in it. It grows as it fills.
type ring[T any] struct {
	entries []entry[T]
	added   int
}

type entry[T any] struct {
	serial uint64
	record *T
}

func (r *ring[T]) add(serial uint64, record *T, size int) {
	if e := (entry[T]{serial, record}); len(r.entries) < size {
		r.entries = append(r.entries, e)
	} else {
		r.entries[r.added%size] = e
	}
	r.added++
}

// after returns the records with a later serial, oldest first.
func (r *ring[T]) after(serial uint64) []*T {
	size, n := len(r.entries), 0
	for n < size && r.entries[(r.added-1-n)%size].serial > serial {
		n++
	}
	records := make([]*T, n)
	for i := range records {
		records[i] = r.entries[(r.added-n+i)%size].record
	}
	return records
}
