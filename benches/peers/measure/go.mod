module peers/measure

go 1.21
