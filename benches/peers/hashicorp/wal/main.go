// Measures hashicorp/raft on raft-wal, which syncs once for each batch.
package main

import (
	wal "github.com/hashicorp/raft-wal"

	"peers/hashicorp/cluster"
)

func main() {
	cluster.Main("hashicorp-wal", func(directory string) (cluster.Store, error) {
		// Its one setting for speed is the size of a segment, and a run fills few of the default's.
		return wal.Open(directory)
	})
}
