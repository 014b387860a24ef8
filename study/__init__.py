"""Behind run_all.sh: experiments, then a plan of runs, jobs in a pool of workers, results, and the report."""
