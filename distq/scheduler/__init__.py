"""The running scheduler: its worker, leader and watchdog, and the process that holds them."""
