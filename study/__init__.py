"""Behind run_all.sh. grid -> plan -> jobs, run by a pool -> results -> tables and figures -> report."""
