module raftwright

go 1.21
