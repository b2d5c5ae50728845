"""What an operator does beside a running job: check, explain and resend."""
