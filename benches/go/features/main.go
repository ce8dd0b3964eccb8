// Does jobs through a Go client. benches/src/features/mod.rs describes them.
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"time"

	"raftwright"
	"raftwright/kv"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func do(client *raftwright.Client, job string, size int) (count int) {
	ctx, store := context.Background(), kv.Via(client)
	switch job {
	case "put":
		must(store.Put(ctx, "value", make([]byte, size)))
		return size
	case "get":
		value, _, err := store.Get(ctx, "value")
		return len(must(value, err))
	case "transact":
		writes, value := make([]kv.Write, size), make([]byte, 100)
		for n := range writes {
			writes[n] = kv.Put("t/"+strconv.Itoa(n), value)
		}
		return len(must(store.Transact(ctx, kv.Transaction{Then: writes})).Writes)
	case "scan":
		return len(must(store.Scan(ctx, kv.Scan{Prefix: "100000/", Limit: size})).Entries)
	case "watch":
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		for event := range must(store.Watch(ctx, strconv.Itoa(size)+"/")) {
			if event.Kind == kv.EventSynced {
				break
			}
			count++
		}
	case "lock":
		if must(store.Release(ctx, must(store.Acquire(ctx, "lock", "", time.Minute)))) {
			return 1
		}
	case "backup":
		return int(must(client.Backup(ctx, "backup")).Bytes)
	}
	return count
}

func main() {
	client := must(raftwright.Dial(context.Background(), os.Args[1:], raftwright.Credentials{SecretFile: "secret"}))
	defer client.Close()
	for {
		var job string
		var size, times int
		if _, err := fmt.Scan(&job, &size, &times); err != nil {
			return
		}
		least := math.MaxInt
		for ; times > 0; times-- {
			least = min(least, do(client, job, size))
		}
		fmt.Println(least)
	}
}
