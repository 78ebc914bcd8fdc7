"""Run methods over a directory of scenes, on one machine or a cluster, into a resumable CSV.

trials         the unit of work (scene, method, seed) and its result rows
connection     connecting to a Dask scheduler, or starting a local cluster
cluster        submitting trials and collecting their results
thread_limits  limiting a worker's thread pools while trials run
results_csv    parsing the CSV, including spreadsheet dialects
checkpoint     locking, appending to and resuming the CSV
runner         `run_batch`, the entry point
table          the CSV as a pandas DataFrame
paper          the CSV as a LaTeX table and figures
listening      an offline page of the best, median and worst scenes
"""
