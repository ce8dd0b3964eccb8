module raftwright-bench

go 1.21

require raftwright v0.0.0

replace raftwright => ../../bindings/go
