"""`build.method=learned`: graphs for any detector, fitted from truth alone."""
